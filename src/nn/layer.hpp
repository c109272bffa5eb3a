#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "backend/backend.hpp"
#include "core/cancellation.hpp"
#include "core/sparse_gradient.hpp"
#include "kernels/random.hpp"

namespace lockstep {

class ParameterStore;
struct SparseRows;

/// In generation, the keys and values of a text's earlier tokens. Each layer's lie together.
struct KvCache {
  float* values = nullptr;  ///< `Network::cache_floats` for each of its positions.
  std::size_t positions = 0;
};

/// In a packed batch, each sample is one token, and sequences of any length lie end to end. This is one of them.
struct Segment {
  Range tokens;
  op::Sequences sequences;
  /// Decides its dropout masks, wherever it lies. Without one, a sample's place in the batch does.
  std::optional<std::uint64_t> identity;
  KvCache cache;
};

/// If a packed batch's sequences were padded to one length, they would take at most this many times its capacity.
inline constexpr std::size_t kMaxPaddedRowsPerToken = 2;

/// What all layers have in common in one forward and backward pass over some samples.
struct Pass {
  Backend& backend;
  const ParameterStore& parameters;
  float* gradients = nullptr;  ///< The store has each parameter's offset. Null in evaluation.
  std::uint64_t seed = 0;
  std::uint64_t step = 0;
  std::uint64_t first_row = 0;                 ///< Where the samples start in the global batch.
  Write write = Write::replace;                ///< Of the parameters' gradients.
  std::span<SparseGradient> sparse_gradients;  ///< Of the network's sparse tensors. A pass always adds to them.
  const Cancellation* cancellation = nullptr;  ///< Checked before each layer.
  float* predicted_tokens = nullptr;  ///< If given, a language model writes its likeliest token beside each loss.

  bool training() const { return gradients != nullptr; }

  /// `key` is the layer's.
  DropoutMask dropout(float rate, std::uint64_t key, const Segment& segment) const {
    const DropoutMask mask{dropout_key(seed, step, key), training() ? rate : 0, first_row};
    return segment.identity ? DropoutMask{mask.key.fork(*segment.identity), mask.rate} : mask;
  }

  /// Applies dropout. `segments` is empty unless the batch is packed.
  void drop(float rate, std::uint64_t key, std::span<const Segment> segments, ConstMatrix input, Matrix output) const {
    if (segments.empty()) backend.run(op::Dropout{dropout(rate, key, {}), input, output});
    for (const Segment& segment : segments)
      backend.run(op::Dropout{dropout(rate, key, segment), input.part(segment.tokens), output.part(segment.tokens)});
  }
};

/// How a layer fits into its graph, once that is whole.
struct Wiring {
  bool learns = false;            ///< Whether any of its parameters does.
  Fused before = Fused::nothing;  ///< Its input comes from a fused ReLU, through which it takes the gradient too.
  Fused after = Fused::nothing;
  bool applies_silu = false;  ///< To its first input, before it uses that.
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
  std::size_t padding_rows = 0;               ///< As in `Parameter`. The gradient has them too.
};

inline constexpr std::size_t kMaxInputs = 3;

/// One layer's tensors in a pass. In backward, only those that its `Traits` ask for have data.
struct Tensors : Wiring {
  std::array<Operand, kMaxInputs> inputs;
  std::span<const ParameterView> parameters;  ///< In the order in which the layer declared them.
  Tensor output;
  float* saved = nullptr;                       ///< What forward leaves for backward.
  float* scratch = nullptr;                     ///< Lasts for one call.
  float* chunk = nullptr;                       ///< Lasts for one call.
  std::span<const Segment> segments;            ///< Empty unless the batch is packed.
  const op::Sequences* all_segments = nullptr;  ///< As in `InputBatch`.

  Tensor output_gradient;                          ///< Taken through a fused ReLU already.
  std::array<Tensor, kMaxInputs> input_gradients;  ///< Their data is null where nothing before the layer learns.
  Write input_write = Write::replace;  ///< Of the first input's gradient, if the layer `can_add_input_gradient`.
  bool ends_output_gradient = false;   ///< No later layer reads it.

  ConstTensor input() const { return inputs[0]; }
  Tensor input_gradient() const { return input_gradients[0]; }
  /// The second parameter, or a view of nothing.
  ParameterView bias() const { return parameters.size() > 1 ? parameters[1] : ParameterView(); }

  /// Unless the batch is packed, each sample is a sequence, and one segment stands for them all. So does one for a
  /// back end that takes all segments at once, unless the caller needs them `apart`.
  template <class Visit>
  void for_each_segment(const Visit& visit, bool apart = false) const {
    if (all_segments != nullptr && !apart) return visit(Segment{{0, output.rows}, *all_segments});
    if (segments.empty()) visit(Segment{{0, output.tokens().rows}, {output.shape.pixels()}});
    for (const Segment& segment : segments) visit(segment);
  }
};

/// What the graph must know of a layer, to plan its memory and to rewrite it.
struct Traits {
  bool backward_reads_input = false;
  bool backward_reads_output = false;
  std::size_t saved_floats = 0;    ///< For each sample.
  std::size_t scratch_floats = 0;  ///< For each sample.
  std::size_t chunk_floats = 0;    ///< Scratch for any number of samples, times `Preferences::chunk_factor`.

  bool can_add_input_gradient =
      false;                        ///< To what the input's other readers have given, as `Tensors::input_write` says.
  bool passes_gradient_on = false;  ///< Its inputs' gradients equal its output's, and may be the same memory.

  bool is_relu = false;
  bool can_apply_relu = false;      ///< As `Wiring::after`.
  bool can_undo_relu = false;       ///< As `Wiring::before`.
  bool commutes_with_relu = false;  ///< And has the smaller output, on which a ReLU costs less.
  bool is_silu = false;
  bool can_apply_silu = false;  ///< As `Wiring::applies_silu`.

  bool is_linear = false;              ///< A dense layer, which LoRA can adapt.
  bool has_token_rows = false;         ///< Its weight has a row for each token, of which an adapter may train some.
  bool has_transposed_weight = false;  ///< As in `op::DenseView`.

  bool gives_probabilities = false;  ///< So it must not feed a loss that takes logits.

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
