#pragma once

#include <array>
#include <limits>
#include <vector>

#include "backend/backend.hpp"
#include "nn/instructions.hpp"

namespace lockstep {

/// Of a value and its gradient. A network's inputs, output and losses are always fp32.
Storage storage_of(const Value& value, const Network& network, Storage activations);

/// Gives each tensor of a list of instructions a slot of memory. Tensors that are never alive together share one.
struct MemoryPlan {
  static constexpr std::size_t kNoSlot = std::numeric_limits<std::size_t>::max();
  using InputSlots = std::array<std::size_t, kMaxInputs>;

  /// Of one instruction. The network's inputs and its losses lie in the caller's memory, and so have none.
  struct Slots {
    InputSlots inputs{kNoSlot, kNoSlot, kNoSlot};
    std::size_t output = kNoSlot;
    std::size_t saved = kNoSlot;
    std::size_t scratch = kNoSlot;
    std::size_t output_gradient = kNoSlot;
    InputSlots input_gradients{kNoSlot, kNoSlot, kNoSlot};
    /// Where each of those is then added, if another reader of that input has already given it a gradient.
    InputSlots gradient_sums{kNoSlot, kNoSlot, kNoSlot};
    Write input_write = Write::replace;  ///< With `add`, the layer itself adds the first to such a gradient.
    bool ends_output_gradient = false;   ///< No later instruction reads it.
  };

  /// `activations` is as in `Preferences`.
  MemoryPlan(const Network& network, const Instructions& list, Storage activations = Storage::fp32);

  std::size_t floats_a_sample() const;

  std::vector<Slots> instructions;
  std::vector<std::size_t> slot_floats;  ///< For each sample.
  std::size_t output = kNoSlot;          ///< Has the network's output, to the end.
};

/// The room for a chunk of a language model's logits, in a pass over at most that many rows.
std::size_t chunk_bytes(const Network& network, const Preferences& preferences, std::size_t rows);

}  // namespace lockstep
