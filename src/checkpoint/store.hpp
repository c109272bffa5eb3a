#pragma once

#include <atomic>
#include <future>
#include <optional>

#include "checkpoint/checkpoint_file.hpp"
#include "checkpoint/run_folder.hpp"

namespace lockstep {

/// The checkpoints in a run's folder.
class CheckpointStore {
 public:
  CheckpointStore(Job& job, RunFolder& folder) : job_(job), folder_(folder) {}

  /// The newest sound checkpoint on any of the job's disks, on all ranks, or nothing if there are none at all.
  /// It names those that are damaged, and refuses if all are. All ranks call it together.
  std::optional<Checkpoint> load_newest();

  /// The rank on whose disk `load_newest` found its checkpoint.
  int sender() const { return sender_; }

  // The rest is for a rank that writes.

  /// The newest `count` stay, or fewer if that leaves `free_bytes` of the disk free. Not during a write.
  void keep(std::uint64_t count, std::uint64_t free_bytes) {
    std::tie(keep_, reserved_bytes_) = std::pair(count, free_bytes);
  }

  /// Removes old checkpoints until `bytes` are free, and returns whether they are. The newest up to `step` stays.
  bool make_room(std::uint64_t step, std::uint64_t bytes) const;

  /// Writes in the background, after the write before, and then removes the old ones.
  void write(std::uint64_t step, CheckpointDraft draft);
  void wait_for_write();

  /// Throws if the latest write has failed.
  void check_write() const;

  std::filesystem::path path_of(std::uint64_t step) const;

 private:
  std::vector<std::uint64_t> steps_up_to(std::uint64_t step) const;
  void write_and_prune(std::uint64_t step, std::span<const std::byte> bytes) const;

  Job& job_;
  RunFolder& folder_;
  std::uint64_t keep_ = 1;
  std::uint64_t reserved_bytes_ = 0;
  int sender_ = 0;
  std::atomic<bool> write_failed_ = false;
  std::shared_future<void> write_;
};

}  // namespace lockstep
