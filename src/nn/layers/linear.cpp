// The layers that multiply by a matrix: dense, on tokens or sparse input too, and convolution.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/sparse_rows.hpp"
#include "nn/builder.hpp"
#include "nn/layers/normal.hpp"

namespace lockstep {
namespace {

/// Where a layer's two tensors lie in the flat buffers.
struct WeightAndBias {
  Range weight;
  Range bias;
};

void draw_uniform(WeightAndBias place, std::size_t inputs, RandomKey key, std::span<float> weights) {
  const float bound = 1 / std::sqrt(static_cast<float>(inputs));
  std::uint64_t drawn = 0;
  for (const Range range : {place.weight, place.bias}) {
    for (float& weight : slice(weights, range)) weight = (2 * key.uniform(drawn++) - 1) * bound;
  }
}

class DenseLayer : public Layer {
 public:
  DenseLayer(WeightAndBias place, std::size_t rows, bool is_transposed = false)
      : place_(place), rows_(rows), is_transposed_(is_transposed) {}

  void initialize(RandomKey key, std::span<float> weights) const override {
    draw_uniform(place_, place_.weight.size() / rows_, key, weights);
  }

  void forward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::Dense{tensors.input().tokens(), view(pass.weights), tensors.after, tensors.output.tokens()});
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    const ConstMatrix input = tensors.input().tokens();
    const ConstMatrix gradient = tensors.output_gradient.tokens();
    if (tensors.learns)
      pass.backend.run(op::DenseParameterGradients{input, gradient, view(pass.gradients), pass.write});
    if (tensors.input_gradient().data == nullptr) return;
    pass.backend.run(
        op::DenseInputGradient{input, tensors.before, view(pass.weights), gradient, tensors.input_gradient().tokens()});
  }

 protected:
  template <class T>
  op::DenseView<T> view(T* flat) const {
    return {{flat + place_.weight.begin, rows_, place_.weight.size() / rows_},
            place_.bias.empty() ? nullptr : flat + place_.bias.begin,
            is_transposed_};
  }

 private:
  WeightAndBias place_;
  std::size_t rows_;  ///< Of the weights.
  bool is_transposed_;
};

class LinearLayer final : public DenseLayer {
 public:
  LinearLayer(WeightAndBias place, std::size_t rows, LinearShape shape)
      : DenseLayer(place, rows, shape.is_transposed), weight_(place.weight), stddev_(shape.stddev) {}

  void initialize(RandomKey key, std::span<float> weights) const override {
    draw_normal(stddev_, key, slice(weights, weight_));
  }

 private:
  Range weight_;
  double stddev_;
};

/// For `Pass::sparse_input`, on the host. It reads only the weights of the features that the rows have, and leaves
/// their gradients in `Pass::sparse_gradients`. A feature's weights lie side by side. It can evaluate dense rows too.
class SparseLayer final : public DenseLayer {
 public:
  SparseLayer(WeightAndBias place, const Parameter& weight)
      : DenseLayer(place, weight.shape[1], true), place_(place), weight_(weight) {}

  void initialize(RandomKey key, std::span<float> weights) const override {
    draw_uniform(place_, weight_.shape[1], key, weights);
    weight_.from_file_order(slice(weights, weight_.range));
  }

  void forward(const Pass& pass, const Tensors& tensors) const override {
    if (pass.sparse_input == nullptr) return DenseLayer::forward(pass, tensors);
    const op::DenseView<const float> layer = view(pass.weights);
    const Matrix output = tensors.output;
    for (const SparseEntry entry : pass.sparse_input->entries)
      __builtin_prefetch(layer.weight.row(entry.feature), 0, 2);
    for (std::size_t row = 0; row < output.rows; ++row) {
      for (std::size_t unit = 0; unit < output.columns; ++unit) {
        float sum = layer.bias[unit];
        for (const auto [feature, value] : pass.sparse_input->row(row)) sum += value * layer.weight.row(feature)[unit];
        output.row(row)[unit] = tensors.after == Fused::relu && sum < 0 ? 0 : sum;
      }
    }
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    const std::span<float> bias(view(pass.gradients).bias, tensors.output.columns);
    if (pass.write == Write::replace) std::ranges::fill(bias, 0.0F);
    SparseGradient& weights = pass.sparse_gradient(0, pass.sparse_input->entries.size());
    for (std::size_t row = 0; row < tensors.output.rows; ++row) {
      const float* const gradient = tensors.output_gradient.row(row);
      for (std::size_t unit = 0; unit < bias.size(); ++unit) bias[unit] += gradient[unit];
      if (!is_learnt(weight_.role)) continue;
      for (const auto [feature, value] : pass.sparse_input->row(row)) weights.add(feature, value, gradient);
    }
  }

 private:
  WeightAndBias place_;
  Parameter weight_;
};

class ConvLayer final : public Layer {
 public:
  ConvLayer(WeightAndBias place, std::size_t channels, Window window)
      : place_(place), channels_(channels), window_(window) {}

  void initialize(RandomKey key, std::span<float> weights) const override {
    if (!place_.bias.empty()) return draw_uniform(place_, place_.weight.size() / channels_, key, weights);
    draw_normal(std::sqrt(2 / static_cast<double>(channels_ * window_.size * window_.size)), key,
                slice(weights, place_.weight));
  }

  void forward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::Convolve{tensors.input(), window_, view(pass.weights), tensors.after, tensors.output});
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    if (tensors.learns)
      pass.backend.run(op::ConvolutionParameterGradients{tensors.input(), window_, tensors.output_gradient,
                                                         view(pass.gradients), pass.write});
    if (tensors.input_gradient().data == nullptr) return;
    pass.backend.run(op::ConvolutionInputGradient{window_, view(pass.weights).weight, tensors.output_gradient,
                                                  tensors.input_gradient()});
  }

 private:
  template <class T>
  op::FilterView<T> view(T* flat) const {
    return {flat + place_.weight.begin, place_.bias.empty() ? nullptr : flat + place_.bias.begin};
  }

  WeightAndBias place_;
  std::size_t channels_;
  Window window_;
};

}  // namespace

Value Builder::dense(std::string_view name, Value x, std::size_t outputs) {
  x = flatten(name, x);
  Draft draft(*this, name, fmt::format("dense, {} wide", outputs));
  const Range weight = draft.parameter("weight", {outputs, x.shape.size()}, Role::matrix);
  const bool is_sparse = graph_->is_sparse && x.id == 0;
  graph_->parameters.back().is_transposed = is_sparse && outputs > 1;
  if (is_sparse) graph_->sparse_tensors.push_back({weight, outputs});
  const WeightAndBias place{weight, draft.parameter("bias", {outputs}, Role::vector)};
  return draft.finish(
      is_sparse ? std::make_unique<SparseLayer>(place, graph_->parameters.front())
                : std::make_unique<DenseLayer>(place, outputs),
      {x}, {outputs},
      {.backward_reads_input = true, .can_apply_relu = true, .can_undo_relu = true, .multiply_adds = weight.size()});
}

Value Builder::linear(std::string_view name, Value x, LinearShape shape) {
  Draft draft(*this, name, fmt::format("dense, {} wide", shape.outputs));
  std::vector sizes{shape.outputs, x.shape.channels};
  if (shape.is_transposed) std::ranges::reverse(sizes);
  WeightAndBias place{draft.parameter("weight", sizes, Role::matrix)};
  if (shape.has_bias) place.bias = draft.parameter("bias", {shape.outputs}, Role::vector);
  return draft.finish(std::make_unique<LinearLayer>(place, sizes.front(), shape), {x}, {shape.outputs, x.shape.height},
                      {.backward_reads_input = true, .multiply_adds = place.weight.size() * x.shape.height});
}

Value Builder::conv(std::string_view name, Value x, ConvShape shape) {
  Draft draft(*this, name, fmt::format("conv, {0} of {1}x{1}", shape.channels, shape.size));
  const Window window{shape.size, shape.stride, shape.size / 2};
  Shape output = draft.windowed(x.shape, window);
  output.channels = shape.channels;
  WeightAndBias place{
      draft.parameter("weight", {shape.channels, x.shape.channels, shape.size, shape.size}, Role::matrix)};
  if (!shape.feeds_norm) place.bias = draft.parameter("bias", {shape.channels}, Role::vector);
  return draft.finish(
      std::make_unique<ConvLayer>(place, shape.channels, window), {x}, output,
      {.backward_reads_input = true, .can_apply_relu = true, .multiply_adds = place.weight.size() * output.pixels()});
}

}  // namespace lockstep
