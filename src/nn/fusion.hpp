#pragma once

#include <vector>

#include "nn/graph.hpp"

namespace lockstep {

/// Rewrites a graph so that each ReLU is computed by a neighbour in passing, where the layers' traits allow that.
void fuse_relus(std::vector<Node>& nodes);

}  // namespace lockstep
