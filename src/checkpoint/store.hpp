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
  CheckpointStore(Job& job, RunFolder& folder, std::uint64_t keep);

  /// The newest sound checkpoint on any of the job's disks, on all ranks, or nothing if there are none at all.
  /// It names those that are damaged, and refuses if all are. All ranks call it together.
  std::optional<Checkpoint> load_newest();

  /// Writes in the background, and then removes the old ones. For a rank that writes; it waits for the write before.
  void write(std::uint64_t step, CheckpointDraft draft);

  /// Each throws what the write did.
  void await_write();
  void check_write() {
    if (write_failed_.load(std::memory_order_relaxed)) await_write();
  }

  std::filesystem::path path_of(std::uint64_t step) const;

 private:
  std::vector<std::uint64_t> steps_newest_first() const;
  void write_and_prune(std::uint64_t step, std::span<const std::byte> bytes) const;

  Job& job_;
  RunFolder& folder_;
  std::uint64_t keep_;
  std::atomic<bool> write_failed_ = false;
  std::future<void> write_;
};

}  // namespace lockstep
