// The layers that multiply by a matrix: dense, on tokens or sparse input too, and convolution.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/sparse_rows.hpp"
#include "nn/builder.hpp"
#include "nn/initializers.hpp"

namespace lockstep {
namespace {

/// The layer's second parameter, or a view of nothing.
ParameterView bias_of(const Tensors& tensors) {
  return tensors.parameters.size() > 1 ? tensors.parameters[1] : ParameterView();
}

class DenseLayer final : public Layer {
 public:
  explicit DenseLayer(bool is_transposed = false) : is_transposed_(is_transposed) {}

  void forward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::Dense{tensors.input().tokens(), weights(tensors), tensors.after, tensors.output.tokens()});
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    const ConstMatrix input = tensors.input().tokens();
    const ConstMatrix gradient = tensors.output_gradient.tokens();
    if (tensors.learns) {
      pass.backend.run(
          op::DenseParameterGradients{input,
                                      gradient,
                                      {tensors.parameters[0].gradient, bias_of(tensors).gradient.data, is_transposed_},
                                      pass.write});
    }
    if (tensors.input_gradient().data == nullptr) return;
    pass.backend.run(op::DenseInputGradient{input, tensors.before, weights(tensors), gradient,
                                            tensors.input_gradient().tokens(), tensors.input_write});
  }

 private:
  op::DenseView<const float> weights(const Tensors& tensors) const {
    return {tensors.parameters[0].weight, bias_of(tensors).weight.data, is_transposed_};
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
                                           bias_of(tensors).weight.data,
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
    if (const Matrix bias = bias_of(tensors).gradient; bias.data != nullptr) {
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

class ConvLayer final : public Layer {
 public:
  explicit ConvLayer(Window window) : window_(window) {}

  void forward(const Pass& pass, const Tensors& tensors) const override {
    const op::FilterView<const float> filters{tensors.parameters[0].weight.data, bias_of(tensors).weight.data};
    pass.backend.run(op::Convolve{tensors.input(), window_, filters, tensors.after, tensors.output});
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    const ParameterView& filters = tensors.parameters[0];
    if (tensors.learns) {
      pass.backend.run(op::ConvolutionParameterGradients{tensors.input(),
                                                         window_,
                                                         tensors.output_gradient,
                                                         {filters.gradient.data, bias_of(tensors).gradient.data},
                                                         pass.write});
    }
    if (tensors.input_gradient().data == nullptr) return;
    pass.backend.run(
        op::ConvolutionInputGradient{window_, filters.weight.data, tensors.output_gradient, tensors.input_gradient()});
  }

 private:
  Window window_;
};

}  // namespace

Value Builder::dense(std::string_view name, Value x, std::size_t outputs) {
  x = flatten(name, x);
  Draft draft(*this, name, fmt::format("dense, {} wide", outputs));
  const std::size_t inputs = x.shape.size();
  const bool is_sparse = x.is_input && graph_->inputs[x.index].type == InputType::sparse_rows;
  std::unique_ptr<Layer> layer;
  if (is_sparse) {
    Parameter& weight = draft.parameter("weight", {outputs, inputs}, Role::matrix, uniform_values(inputs));
    weight.is_transposed = outputs > 1;
    draft.make_sparse(weight, outputs);
    layer = std::make_unique<SparseLayer>();
  } else {
    draft.weight_matrix({outputs, inputs}, uniform_values(inputs));
    layer = std::make_unique<DenseLayer>();
  }
  draft.parameter("bias", {outputs}, Role::vector, uniform_values(inputs, outputs * inputs));
  return draft.finish(std::move(layer), {x}, {outputs},
                      {.backward_reads_input = draft.learns(),
                       .can_add_input_gradient = true,
                       .can_apply_relu = true,
                       .can_undo_relu = true,
                       .skips_frozen_gradients = is_sparse,
                       .multiply_adds = outputs * inputs});
}

Value Builder::linear(std::string_view name, Value x, LinearShape shape) {
  Draft draft(*this, name, fmt::format("dense, {} wide", shape.outputs));
  std::vector sizes{shape.outputs, x.shape.channels};
  if (shape.is_transposed) std::ranges::reverse(sizes);
  draft.weight_matrix(sizes, normal_values(shape.stddev));
  if (shape.has_bias) draft.parameter("bias", {shape.outputs}, Role::vector);
  return draft.finish(std::make_unique<DenseLayer>(shape.is_transposed), {x}, {shape.outputs, x.shape.height},
                      {.backward_reads_input = draft.learns(),
                       .can_add_input_gradient = true,
                       .is_linear = true,
                       .has_transposed_weight = shape.is_transposed,
                       .multiply_adds = shape.outputs * x.shape.size()});
}

Value Builder::conv(std::string_view name, Value x, ConvShape shape) {
  Draft draft(*this, name, fmt::format("conv, {0} of {1}x{1}", shape.channels, shape.size));
  const Window window{shape.size, shape.stride, shape.size / 2};
  Shape output = draft.windowed(x.shape, window);
  output.channels = shape.channels;
  const std::size_t area = shape.size * shape.size;
  const std::size_t inputs = x.shape.channels * area;
  const std::size_t weights = shape.channels * inputs;
  draft.parameter("weight", {shape.channels, x.shape.channels, shape.size, shape.size}, Role::matrix,
                  shape.feeds_norm ? normal_values(std::sqrt(2 / static_cast<double>(shape.channels * area)))
                                   : uniform_values(inputs));
  if (!shape.feeds_norm) draft.parameter("bias", {shape.channels}, Role::vector, uniform_values(inputs, weights));
  return draft.finish(
      std::make_unique<ConvLayer>(window), {x}, output,
      {.backward_reads_input = draft.learns(), .can_apply_relu = true, .multiply_adds = weights * output.pixels()});
}

}  // namespace lockstep
