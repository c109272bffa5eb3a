#pragma once

#include <span>
#include <vector>

#include "core/range.hpp"

namespace lockstep {

/// Cuts `whole` into runs that travel as one message, ascending, each of at most `max_floats`. A run ends
/// where a layer does, so that it waits for no other, unless that would leave it under `min_floats`.
std::vector<Range> cut_into_buckets(std::span<const std::size_t> layer_starts, Range whole, std::size_t min_floats,
                                    std::size_t max_floats);

}  // namespace lockstep
