#pragma once

#include <memory>

#include "nn/layers.hpp"

namespace lockstep {

/// A first dense layer for `Pass::sparse_input`, on the host. It reads only the weights of the features that the rows
/// have, and leaves their gradients in `Pass::sparse_gradient`. It can evaluate dense rows too.
std::unique_ptr<Layer> make_sparse_dense(WeightAndBias place, Fused after);

}  // namespace lockstep
