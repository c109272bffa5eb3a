#pragma once

#include <vector>

#include "nn/network.hpp"

namespace lockstep {

/// One call of a node's layer. It reads each value as the latest instruction before it has written it.
struct Instruction {
  enum class Kind { forward, recompute, backward };

  Kind kind = Kind::forward;
  std::size_t node = 0;
};

using Instructions = std::vector<Instruction>;

Instructions evaluation_instructions(const Network& network);

/// All nodes forward, and then backward through those that learn or that follow one which does.
Instructions training_instructions(const Network& network);

/// Activation checkpointing: before backward enters a block, the values that it will read there are computed again
/// from the block's inputs. So those of the first forward pass need not be kept. No bit of the result changes.
Instructions with_activation_checkpointing(const Network& network, const Instructions& training);

}  // namespace lockstep
