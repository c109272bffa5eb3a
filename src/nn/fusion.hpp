#pragma once

#include <vector>

#include "nn/graph.hpp"

namespace lockstep {

/// Rewrites a graph so that ReLUs and SiLUs are computed by a neighbour in passing, where the layers' traits allow
/// that.
void fuse_activations(std::vector<Node>& nodes);

}  // namespace lockstep
