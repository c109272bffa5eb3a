#pragma once

#include <string>
#include <vector>

#include "train/memory_needs.hpp"

namespace lockstep {

/// This rank's choices, and what they need.
struct ChosenMemory : MemoryChoices {
  std::size_t ranks = 1;  ///< That it is planned for.
  std::vector<Need> needs;
  double share_of_room = 0;  ///< That the needs take of the tightest limit.
  double planned_bytes = 0;  ///< The peak of the resident set.
  double gpu_bytes = 0;
  std::vector<std::string> savings;  ///< What was chosen only because memory is short.
  std::string shortage;              ///< Empty if it fits. Otherwise it says what would.
  std::vector<int> short_ranks;

  const MemoryChoices& choices() const { return *this; }
};

/// Where memory is short it takes smaller micro-batches, then saves without a snapshot, then checkpoints activations,
/// then shards fully. `stored_size` is a checkpoint's micro-batch size, or 0. All ranks call it together.
ChosenMemory choose_memory(const MemoryNeeds::Run& run, std::size_t stored_size);

}  // namespace lockstep
