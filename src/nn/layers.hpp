#pragma once

#include <memory>

#include "core/range.hpp"
#include "nn/layer.hpp"

namespace lockstep {

/// Where a layer's two tensors lie in the flat buffers.
struct WeightAndBias {
  Range weight;
  Range bias;
};

/// `before` and `after` are ReLUs between this layer and a dense neighbour, which the two compute in passing.
std::unique_ptr<Layer> make_dense(WeightAndBias place, Fused before, Fused after);
std::unique_ptr<Layer> make_layer_norm(WeightAndBias place);
std::unique_ptr<Layer> make_activation(Activation kind);

/// `index` is the layer's place in the model, and keys its masks.
std::unique_ptr<Layer> make_dropout(float rate, std::size_t index);

}  // namespace lockstep
