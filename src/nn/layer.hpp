#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "backend/backend.hpp"
#include "core/cancellation.hpp"
#include "core/sparse_gradient.hpp"
#include "kernels/random.hpp"

namespace lockstep {

class ParameterStore;
struct SparseRows;

/// In generation, the samples are single tokens that continue one text, whose keys and values are kept here.
struct KvCache {
  float* values = nullptr;  ///< `Graph::cache_floats` for each of its positions.
  std::size_t positions = 0;
  std::size_t first_position = 0;  ///< Of the pass's first token.
};

/// What all layers have in common in one forward and backward pass over some samples.
struct Pass {
  Backend& backend;
  const ParameterStore& parameters;
  float* gradients = nullptr;  ///< The flat buffer's start. Null in evaluation.
  std::uint64_t seed = 0;
  std::uint64_t step = 0;
  std::uint64_t first_row = 0;                 ///< Where the samples start in the global batch.
  Write write = Write::replace;                ///< Of the parameters' gradients.
  std::span<SparseGradient> sparse_gradients;  ///< Of the network's sparse tensors.
  KvCache cache;
  const Cancellation* cancellation = nullptr;  ///< Checked before each layer.

  bool training() const { return gradients != nullptr; }

  op::Sequences sequences(ConstTensor of) const {
    return {cache.values == nullptr ? of.shape.pixels() : of.rows, cache.first_position};
  }

  /// Prepares a gradient for that many calls of `add`.
  void make_room(SparseGradient& gradient, std::size_t additions) const {
    if (write == Write::replace) gradient.clear();
    gradient.make_room(additions);
  }

  /// `key` is the layer's.
  DropoutMask dropout(float rate, std::uint64_t key) const {
    return {dropout_key(seed, step, key), training() ? rate : 0, first_row};
  }
};

/// How a layer fits into its graph, once that is whole.
struct Wiring {
  bool learns = false;            ///< Whether any of its parameters does.
  Fused before = Fused::nothing;  ///< Its input comes from a fused ReLU, through which it takes the gradient too.
  Fused after = Fused::nothing;
};

/// A layer's input. If that is an input of the network which holds no floats, the tensor gives only its shape.
struct Operand : Tensor {
  const std::int32_t* ids = nullptr;
  const SparseRows* sparse_rows = nullptr;  ///< On the host.
};

struct ParameterView {
  ConstMatrix weight;
  Matrix gradient;                            ///< Its data is null unless the layer is to write it.
  SparseGradient* sparse_gradient = nullptr;  ///< In place of `gradient`, for a sparse tensor.
};

inline constexpr std::size_t kMaxInputs = 3;

/// One layer's tensors in a pass. In backward, only those that its `Traits` ask for have data.
struct Tensors : Wiring {
  std::array<Operand, kMaxInputs> inputs;
  std::span<const ParameterView> parameters;  ///< In the order in which the layer declared them.
  Tensor output;
  float* saved = nullptr;    ///< What forward leaves for backward.
  float* scratch = nullptr;  ///< Lasts for one call.
  float* chunk = nullptr;    ///< Lasts for one call.

  Tensor output_gradient;                          ///< Taken through a fused ReLU already.
  std::array<Tensor, kMaxInputs> input_gradients;  ///< Their data is null where nothing before the layer learns.

  ConstTensor input() const { return inputs[0]; }
  Tensor input_gradient() const { return input_gradients[0]; }
};

/// What the graph must know of a layer, to plan its memory and to rewrite it.
struct Traits {
  bool backward_reads_input = false;
  bool backward_reads_output = false;
  std::size_t saved_floats = 0;    ///< For each sample.
  std::size_t scratch_floats = 0;  ///< For each sample.
  std::size_t chunk_floats = 0;    ///< Scratch for any number of samples, times `Preferences::chunk_factor`.

  bool is_relu = false;
  bool can_apply_relu = false;      ///< As `Wiring::after`.
  bool can_undo_relu = false;       ///< As `Wiring::before`.
  bool commutes_with_relu = false;  ///< And has the smaller output, on which a ReLU costs less.

  bool is_linear = false;              ///< A dense layer on each token, which LoRA can adapt.
  bool has_transposed_weight = false;  ///< As in `op::DenseView`.

  /// It is the last layer. Its output has the sample's losses, and its forward pass already writes its gradients.
  bool is_loss = false;
  /// Otherwise a layer that learns writes the gradients of all its parameters, and those of frozen ones are discarded.
  bool skips_frozen_gradients = false;

  std::size_t multiply_adds = 0;  ///< In one sample's forward pass.
};

/// One layer's maths. It keeps nothing between calls, so that passes may run side by side or be repeated.
class Layer {
 public:
  virtual ~Layer() = default;

  virtual void forward(const Pass& pass, const Tensors& tensors) const = 0;

  /// Writes the gradients of its parameters if it `learns`, summed over the samples, and those of its inputs that are
  /// wanted. It is not called if there are none of either.
  virtual void backward(const Pass& pass, const Tensors& tensors) const = 0;
};

}  // namespace lockstep
