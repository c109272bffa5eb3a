#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "backend/backend.hpp"
#include "core/cancellation.hpp"
#include "core/sparse_gradient.hpp"
#include "kernels/random.hpp"

namespace lockstep {

struct SparseRows;

/// A language model's input.
struct Tokens {
  const std::int32_t* ids = nullptr;
  const std::int32_t* next = nullptr;  ///< The target of each.
  float smoothing = 0;

  // In generation, the samples are single tokens that continue one text.
  float* cache = nullptr;  ///< `Graph::cache_floats` for each of its positions.
  std::size_t cache_positions = 0;
  std::size_t first_position = 0;

  op::Sequences sequences(ConstTensor of) const {
    return {cache == nullptr ? of.shape.pixels() : of.rows, first_position};
  }
};

/// What one forward and backward pass over some samples has in common. Its pointers are the flat buffers' starts.
struct Pass {
  Backend& backend;
  const float* weights = nullptr;
  float* gradients = nullptr;  ///< Null in evaluation.
  std::uint64_t seed = 0;
  std::uint64_t step = 0;
  std::uint64_t first_row = 0;                 ///< Where the samples start in the global batch.
  Write write = Write::replace;                ///< Of `gradients`.
  std::span<SparseGradient> sparse_gradients;  ///< Of the network's sparse tensors.
  const SparseRows* sparse_input = nullptr;    ///< The first layer's input is then only a shape.
  Tokens tokens;                               ///< With these too, that input is only a shape.
  const std::int32_t* embedded = nullptr;      ///< For each sample, its row in the table of each embedded column.
  const Cancellation* cancellation = nullptr;  ///< Checked before each layer.

  bool training() const { return gradients != nullptr; }

  /// With room for as many `additions`.
  SparseGradient& sparse_gradient(std::size_t index, std::size_t additions) const {
    SparseGradient& gradient = sparse_gradients[index];
    if (write == Write::replace) gradient.clear();
    gradient.make_room(additions);
    return gradient;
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

inline constexpr std::size_t kMaxInputs = 3;

/// One layer's tensors in a pass.
struct Tensors : Wiring {
  std::array<Tensor, kMaxInputs> inputs;
  Tensor output;
  float* saved = nullptr;    ///< What forward leaves for backward.
  float* scratch = nullptr;  ///< Lasts for one call.

  Tensor output_gradient;                          ///< Taken through a fused ReLU already.
  std::array<Tensor, kMaxInputs> input_gradients;  ///< Their data is null where nothing before the layer learns.

  ConstTensor input() const { return inputs[0]; }
  Tensor input_gradient() const { return input_gradients[0]; }
};

/// What the graph must know of a layer, to plan its memory and to fuse it.
struct Traits {
  bool backward_reads_input = false;
  bool backward_reads_output = false;
  std::size_t saved_floats = 0;    ///< For each sample.
  std::size_t scratch_floats = 0;  ///< In all, and times `Preferences::chunk_factor`.

  bool is_relu = false;
  bool can_apply_relu = false;      ///< As `Wiring::after`.
  bool can_undo_relu = false;       ///< As `Wiring::before`.
  bool commutes_with_relu = false;  ///< And has the smaller output, on which a ReLU costs less.

  std::size_t multiply_adds = 0;  ///< In one sample's forward pass.
};

/// One layer's maths. It keeps nothing between calls, so that passes may run side by side or be repeated.
class Layer {
 public:
  virtual ~Layer() = default;

  /// Writes this layer's starting weights into the flat buffer, on the host.
  virtual void initialize(RandomKey /*key*/, std::span<float> /*weights*/) const {}

  virtual void forward(const Pass& pass, const Tensors& tensors) const = 0;

  /// Writes the gradients of its parameters if it `learns`, summed over the samples, and those of its inputs that are
  /// wanted. It is not called if there are none of either.
  virtual void backward(const Pass& pass, const Tensors& tensors) const = 0;
};

}  // namespace lockstep
