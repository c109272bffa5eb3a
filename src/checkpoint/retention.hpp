#pragma once

#include <cstdint>
#include <filesystem>

namespace lockstep {

/// Which of a folder's checkpoints stay. Any that are newer than the `step` that a call names are damaged, and must not
/// push out the sound ones.
struct Retention {
  std::uint64_t count = 1;
  double seconds_apart = 0;  ///< The least between those that are older than the newest two.

  /// For when the checkpoint of `step` is whole, on a job of that many `ranks`.
  void prune(const std::filesystem::path& folder, std::uint64_t step, int ranks) const;
};

/// Removes the oldest checkpoint, unless it is the only one up to `step`. Returns whether it did.
bool remove_oldest_checkpoint(const std::filesystem::path& folder, std::uint64_t step);

}  // namespace lockstep
