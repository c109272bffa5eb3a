#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <tuple>

#include "checkpoint/run_folder.hpp"
#include "checkpoint/staged_file.hpp"

namespace lockstep {

/// Writes checkpoints into a run's folder, and removes old ones. One is first staged, by all ranks together, and then
/// committed in the background. Until then it is as if it had never been begun.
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

  CheckpointStore(Job& job, RunFolder& folder) : job_(job), folder_(folder) {}

  /// The newest `count` stay, or fewer if that leaves `free_bytes` of the disk free. Not during a write.
  void keep(std::uint64_t count, std::uint64_t free_bytes) {
    std::tie(keep_, reserved_bytes_) = std::pair(count, free_bytes);
  }

  /// Removes old checkpoints until `bytes` are free, and returns whether they are. The newest up to `step` stays.
  bool make_room(std::uint64_t step, std::uint64_t bytes) const;

  /// About how much of a sharded checkpoint lies on this rank's disk.
  double share_of_parts() const;

  // All ranks call these together, and a failure of their disks does not throw.

  /// One file, on each disk.
  void stage_whole(std::uint64_t step, const Contents& contents, bool takes_snapshot);

  /// A part from each rank, with a copy on another disk if there is one.
  void stage_parts(std::uint64_t step, const Contents& own_part, bool takes_snapshot, Manifest manifest);

  /// Commits a sharded checkpoint's manifest, if all ranks have committed their parts. With `waits`, it leaves no write
  /// under way.
  void complete(bool waits);

  // These involve no other rank.

  bool has_staged() const { return !staged_.empty(); }
  /// What the disk has yet to take of it.
  std::uint64_t bytes_to_commit() const { return snapshot_bytes_; }
  void commit();
  void discard() { staged_.clear(); }
  void wait_for_write();

  /// Throws if the latest write has failed.
  void check_write() const;

  std::filesystem::path path_of(std::uint64_t step) const;

 private:
  std::vector<std::uint64_t> steps_up_to(std::uint64_t step) const;
  void remove(std::uint64_t step) const;
  void prune() const;
  void commit_in_background(bool ends_checkpoint);

  Job& job_;
  RunFolder& folder_;
  std::uint64_t keep_ = 1;
  std::uint64_t reserved_bytes_ = 0;

  // Of the latest checkpoint.
  std::uint64_t step_ = 0;
  std::uint64_t snapshot_bytes_ = 0;
  std::vector<StagedFile> staged_;
  Manifest manifest_;           ///< Until it is committed, or given up.
  std::uint64_t checksum_ = 0;  ///< Of the last file that was committed.
  bool has_committed_ = false;
  std::atomic<bool> write_failed_ = false;
  std::shared_future<void> write_;
};

}  // namespace lockstep
