#pragma once

#include <array>
#include <cstddef>
#include <limits>
#include <vector>

#include "nn/network.hpp"

namespace lockstep {

enum class Use { evaluation, training };

/// Gives each tensor of a pass a slot of memory. Tensors that are never alive together share one.
struct MemoryPlan {
  static constexpr std::size_t kNoSlot = std::numeric_limits<std::size_t>::max();

  struct Slots {
    std::size_t output = kNoSlot;
    std::size_t saved = kNoSlot;
    std::size_t output_gradient = kNoSlot;  ///< None if backward does not come to this node.

    /// That of the input's own node; or, if a later reader of that input has filled it, one to be added to it.
    std::array<std::size_t, kMaxInputs> input_gradients{kNoSlot, kNoSlot, kNoSlot};
  };

  MemoryPlan(const Network& network, Use use);

  std::size_t floats_a_sample() const;

  std::vector<Slots> nodes;
  std::vector<std::size_t> slot_floats;  ///< For each sample.
  std::size_t scratch_floats = 0;
};

}  // namespace lockstep
