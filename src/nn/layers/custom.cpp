#include "nn/layers/custom.hpp"

#include <algorithm>
#include <vector>

#include "nn/layer_draft.hpp"

namespace lockstep {
namespace {

template <class T>
std::span<T> row_of(MatrixView<T> matrix, std::size_t row) {
  return {matrix.row(row), matrix.columns};
}

/// A row of `matrix`, or of `spare` if nobody wants the matrix.
std::span<float> row_or_spare(Matrix matrix, std::size_t row, std::vector<float>& spare) {
  return matrix.data != nullptr ? row_of(matrix, row) : spare;
}

class CustomAdapter final : public Layer {
 public:
  CustomAdapter(const CustomLayer& layer, const std::string& kind, Monitor& monitor)
      : layer_(layer), phase_("the layer " + kind), monitor_(monitor) {}

  void forward(const Pass& /*pass*/, const Tensors& tensors) const override {
    monitor_.phase(phase_);
    for (std::size_t row = 0; row < tensors.output.rows; ++row, monitor_.progress()) {
      layer_.forward(own(tensors).weight.values(), row_of(tensors.input(), row), row_of(tensors.output, row));
    }
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    monitor_.phase(phase_);
    std::vector<float> discarded(tensors.learns ? 0 : own(tensors).weight.size());
    const std::span<float> gradients = tensors.learns ? own(tensors).gradient.values() : discarded;
    if (pass.write == Write::replace) std::ranges::fill(gradients, 0.0F);
    std::vector<float> spare(tensors.input_gradient().data == nullptr ? tensors.input().columns : 0);
    for (std::size_t row = 0; row < tensors.output.rows; ++row, monitor_.progress()) {
      layer_.backward(own(tensors).weight.values(), row_of(tensors.input(), row), row_of(tensors.output_gradient, row),
                      row_or_spare(tensors.input_gradient(), row, spare), gradients);
    }
  }

 private:
  static ParameterView own(const Tensors& tensors) {
    return tensors.parameters.empty() ? ParameterView() : tensors.parameters.front();
  }

  const CustomLayer& layer_;
  std::string phase_;
  Monitor& monitor_;
};

}  // namespace

Value Builder::custom(std::string_view name, Value x, const std::string& kind) {
  if (options_->extensions == nullptr || !options_->extensions->layers.contains(kind))
    refuse("the model has the layer @{}, which only a program that defines it on the library can run", kind);
  const CustomLayer& layer = *options_->extensions->layers.at(kind);
  LayerDraft draft(*this, name, "@" + kind, {x});
  const Shape output = layer.output_shape(x.shape);
  if (output != x.shape) draft.require_shape(output);
  const std::size_t count = layer.parameter_count(x.shape.size());
  const auto initialize = [&layer](RandomKey /*key*/, std::span<float> values) { layer.initialize(values); };
  if (count > 0) draft.parameter("weight", {count}, Role::vector, initialize);
  return draft.finish(std::make_unique<CustomAdapter>(layer, "@" + kind, *options_->monitor), output,
                      {.backward_reads_input = true});
}

// A step takes the mean over all positions. So each position gets the whole sample's loss.
void run_custom_loss(const CustomLoss& loss, const op::ComputeLoss& call, Shape sample, Monitor& monitor) {
  monitor.phase("the program's own loss");
  const std::size_t positions = sample.pixels();
  std::vector<float> outputs(sample.size());
  std::vector<float> targets(call.kind == Loss::ce ? positions : outputs.size());
  std::vector<float> gradient(outputs.size());
  const auto to_pytorch = [&](const float* values, std::vector<float>& ordered) {
    for (std::size_t at = 0; at < ordered.size(); ++at) ordered[place_in_pytorch(sample, at)] = values[at];
  };
  for (std::size_t row = 0; row < call.outputs.rows; row += positions, monitor.progress()) {
    to_pytorch(call.outputs.row(row), outputs);
    if (call.kind == Loss::ce) {
      std::transform(call.targets.classes + row, call.targets.classes + row + positions, targets.begin(),
                     [](std::int32_t label) { return static_cast<float>(label); });
    } else {
      to_pytorch(call.targets.values + row * sample.channels, targets);
    }
    std::ranges::fill(gradient, 0.0F);
    std::fill_n(call.row_losses + row, positions, loss(outputs, targets, gradient));
    for (std::size_t at = 0; call.gradient.data != nullptr && at < gradient.size(); ++at)
      call.gradient.row(row)[at] = gradient[place_in_pytorch(sample, at)] * static_cast<float>(positions);
  }
}

}  // namespace lockstep
