#pragma once

#include <functional>
#include <future>
#include <map>

#include "checkpoint/retention.hpp"
#include "checkpoint/run_folder.hpp"
#include "checkpoint/staged_file.hpp"

namespace lockstep {

/// Writes checkpoints into a run's folder, and removes old ones. One is first staged, by all ranks together, and then
/// committed in the background. Until then it is as if it had never been begun. It is saved if each of its files has
/// reached some disk, and a disk that fails only causes a warning.
class CheckpointStore {
 public:
  using Sink = std::function<void(std::span<const std::byte>)>;

  /// A file, without its checksum.
  struct Contents {
    std::uint64_t bytes = 0;
    std::function<void(const Sink&)> produce;  ///< All ranks call it, and the sink is empty on those that keep nothing.
  };

  /// Gives the header of the file that lists the parts, from their checksums.
  using Manifest = std::function<std::string(std::span<const std::uint64_t> checksums)>;

  /// How a checkpoint's write ended. All ranks learn the same.
  struct Outcome {
    bool is_saved = false;
    double write_seconds = 0;    ///< In the background, on the slowest rank.
    std::exception_ptr failure;  ///< If it is not saved, and this rank's disk is a cause.
  };

  CheckpointStore(Job& job, RunFolder& folder) : job_(job), folder_(folder) {}

  /// The folder's checkpoints after that step could not be read.
  void resume_from(std::uint64_t step) { sound_step_ = step; }

  /// Sets which checkpoints stay. Older ones are also removed to leave `free_bytes` free. Not during a write.
  void keep(Retention retention, std::uint64_t free_bytes) {
    retention_ = retention;
    reserved_bytes_ = free_bytes;
  }

  /// Removes old checkpoints until `bytes` are free, and returns whether they are. The newest sound one stays.
  bool make_room(std::uint64_t bytes) const;

  /// About how much of a sharded checkpoint lies on this rank's disk.
  double share_of_parts() const;

  // All ranks call these together, and a failure of their disks does not throw. The checkpoint before must be complete.

  /// One file, on each disk.
  void stage_whole(std::uint64_t step, const Contents& contents, bool takes_snapshot);

  /// A part from each rank, with a copy on another disk if there is one.
  void stage_parts(std::uint64_t step, const Contents& own_part, bool takes_snapshot, Manifest manifest);

  /// Takes the latest checkpoint further, and gives its outcome, once. A sharded one's manifest is committed here, when
  /// its parts have been. With `waits`, it leaves no write under way.
  std::optional<Outcome> complete(bool waits);

  // These involve no other rank.

  /// From the staging until the outcome.
  bool is_under_way() const { return files_under_way_ > 0; }
  bool has_staged() const { return !staged_.empty(); }
  /// The bytes of a whole checkpoint's snapshot. 0 for parts, whose room is made when they are staged.
  std::uint64_t bytes_to_commit() const { return snapshot_bytes_; }
  void commit();
  void discard() { staged_.clear(); }
  void wait_for_write();

  std::filesystem::path path_of(std::uint64_t step) const;

 private:
  /// What came of this rank's files.
  struct Written {
    std::map<int, std::uint64_t> checksums;
    double seconds = 0;
    std::exception_ptr failure;
  };

  Written write(std::map<int, StagedFile> files, bool ends_checkpoint);
  void warn_of(const std::exception_ptr& failure);

  Job& job_;
  RunFolder& folder_;
  Retention retention_;
  std::uint64_t reserved_bytes_ = 0;
  bool disk_has_failed_ = false;
  /// Of the checkpoint that the run resumed from, or that this disk took last. A write under way owns it.
  std::uint64_t sound_step_ = 0;

  // Of the latest checkpoint.
  std::uint64_t step_ = 0;
  std::uint64_t snapshot_bytes_ = 0;
  std::size_t files_under_way_ = 0;   ///< Over all ranks, without their copies: the parts, or else one.
  std::map<int, StagedFile> staged_;  ///< By their place among those.
  Manifest manifest_;                 ///< While the parts are under way.
  Outcome outcome_;
  std::future<Written> write_;
};

}  // namespace lockstep
