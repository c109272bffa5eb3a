#pragma once

#include <cstdint>
#include <filesystem>

namespace lockstep {

// `sound_step` is that of the checkpoint which the run resumed from or saved last, and `step` that of the one being
// saved. Any other that is newer than `sound_step` is damaged, and must not push out the sound ones.

/// Which of a folder's checkpoints stay.
struct Retention {
  std::uint64_t count = 1;
  double seconds_apart = 0;  ///< The least between those that are older than the newest two.

  /// For when the checkpoint of `step` is whole, on a job of that many `ranks`.
  void prune(const std::filesystem::path& folder, std::uint64_t sound_step, std::uint64_t step, int ranks) const;
};

/// Removes a damaged checkpoint, or else the oldest, unless that is the only sound one. Returns whether it did.
bool remove_least_useful_checkpoint(const std::filesystem::path& folder, std::uint64_t sound_step, std::uint64_t step);

}  // namespace lockstep
