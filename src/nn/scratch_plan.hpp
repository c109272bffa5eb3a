#pragma once

#include "nn/instructions.hpp"

namespace lockstep {

/// The next length that a packed batch, or its longest sequence, is padded to. Each shape costs a GPU a plan, a trial
/// and a graph, so there are four for each doubling.
std::size_t padded_length(std::size_t length, std::size_t multiple);

/// The scratch memory that a back end needs to run these instructions on `rows` at a time. For a packed network, no
/// sequence has more than `longest_sequence` of them.
std::size_t measure_scratch(const Network& network, const Instructions& list, Backend& backend, std::size_t rows,
                            std::size_t longest_sequence);

}  // namespace lockstep
