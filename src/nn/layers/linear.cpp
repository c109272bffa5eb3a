// The layers that multiply by a matrix: dense, on tokens or sparse input too, and the matmul of two values.

#include <fmt/format.h>

#include <algorithm>

#include "core/sparse_rows.hpp"
#include "nn/built_in_layers.hpp"
#include "nn/initializers.hpp"
#include "nn/layer_draft.hpp"

namespace lockstep {
namespace {

class DenseLayer final : public Layer {
 public:
  explicit DenseLayer(bool is_transposed) : is_transposed_(is_transposed) {}

  void forward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::Dense{tensors.input().tokens(), weights(tensors), tensors.after, tensors.output.tokens()});
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    const ConstMatrix input = tensors.input().tokens();
    const ConstMatrix gradient = tensors.output_gradient.tokens();
    if (tensors.learns) {
      pass.backend.run(op::DenseParameterGradients{
          input, gradient, {tensors.parameters[0].gradient, tensors.bias().gradient.data, is_transposed_}, pass.write});
    }
    if (tensors.input_gradient().data == nullptr) return;
    pass.backend.run(op::DenseInputGradient{input, tensors.before, weights(tensors), gradient,
                                            tensors.input_gradient().tokens(), tensors.input_write});
  }

 private:
  op::DenseView<const float> weights(const Tensors& tensors) const {
    return {tensors.parameters[0].weight, tensors.bias().weight.data, is_transposed_};
  }

  bool is_transposed_;
};

/// A dense layer on sparse rows, on the host. It reads only the weights of the features that the rows have, and its
/// gradient is sparse. A feature's weights lie side by side. It can evaluate dense rows too.
class SparseLayer final : public Layer {
 public:
  void forward(const Pass& pass, const Tensors& tensors) const override {
    const Matrix output = tensors.output;
    const op::DenseView<const float> layer{{tensors.parameters[0].weight.data, tensors.input().columns, output.columns},
                                           tensors.bias().weight.data,
                                           /*is_transposed=*/true};
    const SparseRows* const input = tensors.inputs[0].sparse_rows;
    if (input == nullptr) return pass.backend.run(op::Dense{tensors.input(), layer, tensors.after, output});
    for (const SparseEntry entry : input->entries) __builtin_prefetch(layer.weight.row(entry.feature), 0, 2);
    for (std::size_t row = 0; row < output.rows; ++row) {
      for (std::size_t unit = 0; unit < output.columns; ++unit) {
        float sum = layer.bias[unit];
        for (const auto [feature, value] : input->row(row)) sum += value * layer.weight.row(feature)[unit];
        output.row(row)[unit] = tensors.after == Fused::relu && sum < 0 ? 0 : sum;
      }
    }
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    const ConstMatrix gradient = tensors.output_gradient;
    if (const Matrix bias = tensors.bias().gradient; bias.data != nullptr) {
      if (pass.write == Write::replace) std::ranges::fill(bias.values(), 0.0F);
      for (std::size_t row = 0; row < gradient.rows; ++row) {
        for (std::size_t unit = 0; unit < gradient.columns; ++unit) bias.data[unit] += gradient.row(row)[unit];
      }
    }
    SparseGradient* const weights = tensors.parameters[0].sparse_gradient;
    if (weights == nullptr) return;
    const SparseRows& input = *tensors.inputs[0].sparse_rows;
    weights->make_room(input.entries.size());
    for (std::size_t row = 0; row < gradient.rows; ++row) {
      for (const auto [feature, value] : input.row(row)) weights->add(feature, value, gradient.row(row));
    }
  }
};

class MatmulLayer final : public Layer {
 public:
  void forward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::BatchMatmul{tensors.inputs[0], false, tensors.inputs[1], false, tensors.output});
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    const ConstTensor gradient = tensors.output_gradient;
    if (const Tensor of_left = tensors.input_gradients[0]; of_left.data != nullptr)
      pass.backend.run(op::BatchMatmul{gradient, false, tensors.inputs[1], true, of_left});
    if (const Tensor of_right = tensors.input_gradients[1]; of_right.data != nullptr)
      pass.backend.run(op::BatchMatmul{tensors.inputs[0], true, gradient, false, of_right});
  }
};

Value add_linear(const Builder& net, std::string_view name, Value x, std::size_t features, const LinearOptions& options,
                 bool is_transposed) {
  LayerDraft draft(net, name, fmt::format("dense, {} wide", features), {x});
  draft.require(!x.shape.is_image(),
                "needs a row or a sequence, and gets an image of {}; flatten it first, or reshape it into a sequence",
                x.shape.text());
  draft.require_size("the features", features);
  const std::size_t inputs = x.shape.channels;
  const LayerStart start{inputs, features * inputs, options.stddev};
  const bool is_sparse = x.is_input && draft.graph().inputs[x.index].type == InputType::sparse_rows;
  std::unique_ptr<Layer> layer;
  if (is_sparse) {
    Parameter& weight = draft.parameter("weight", {features, inputs}, Role::matrix, start.weight());
    weight.is_transposed = features > 1;
    draft.make_sparse(weight, features);
    layer = std::make_unique<SparseLayer>();
  } else {
    draft.weight_matrix(is_transposed ? std::vector{inputs, features} : std::vector{features, inputs}, start.weight());
    layer = std::make_unique<DenseLayer>(is_transposed);
  }
  if (options.bias) draft.parameter("bias", {features}, Role::vector, start.bias());
  return draft.finish(std::move(layer), {features, x.shape.height},
                      {.backward_reads_input = draft.learns(),
                       .can_add_input_gradient = true,
                       .can_apply_relu = true,
                       .can_undo_relu = true,
                       .is_linear = !is_sparse,
                       .has_transposed_weight = is_transposed,
                       .skips_frozen_gradients = is_sparse,
                       .multiply_adds = features * x.shape.size()});
}

}  // namespace

Value Builder::linear(std::string_view name, Value x, std::size_t features, LinearOptions options) {
  return add_linear(*this, name, x, features, options, /*is_transposed=*/false);
}

Value transposed_linear(const Builder& net, std::string_view name, Value x, std::size_t features,
                        LinearOptions options) {
  return add_linear(net, name, x, features, options, /*is_transposed=*/true);
}

Value Builder::matmul(std::string_view name, Value x, Value y) {
  LayerDraft draft(*this, name, "matmul", {x, y});
  draft.require(!x.shape.is_image() && y.shape.is_sequence() && x.shape.channels == y.shape.height,
                "gets {} and {}; the second must be a sequence with a token for each feature of the first",
                x.shape.text(), y.shape.text());
  return draft.finish(std::make_unique<MatmulLayer>(), {y.shape.channels, x.shape.height},
                      {.backward_reads_input = true, .multiply_adds = x.shape.size() * y.shape.channels});
}

}  // namespace lockstep
