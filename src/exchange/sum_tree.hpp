#pragma once

// The one order in which a batch's pieces are added, whoever adds them: the sum of the first half of the pieces plus
// the sum of the second, and so on within each half. A node of that tree is a run of pieces.

#include <span>
#include <vector>

#include "core/range.hpp"

namespace lockstep {

/// The fewest nodes that make up `run`, in a tree of `pieces`, ascending.
std::vector<Range> nodes_covering(Range run, std::size_t pieces);

/// addends[target] += addends[source]
struct Addition {
  std::size_t target;
  std::size_t source;
};

/// What leaves the sum of `node` in its first addend. `addends` are nodes that ascend, some of which make up `node`.
std::vector<Addition> additions_for(Range node, std::span<const Range> addends);

}  // namespace lockstep
