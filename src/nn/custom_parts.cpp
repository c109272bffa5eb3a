#include "nn/custom_parts.hpp"

#include <algorithm>
#include <vector>

#include "nn/builder.hpp"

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
    std::vector<float> spare(tensors.input_gradient().data == nullptr ? tensors.output.columns : 0);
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

Value Builder::custom(std::string_view name, Value x, const CustomLayer& layer, const std::string& kind,
                      Monitor& monitor) {
  Draft draft(*this, name, kind);
  const std::size_t count = layer.parameter_count(x.shape.size());
  const auto initialize = [&layer](RandomKey /*key*/, std::span<float> values) { layer.initialize(values); };
  if (count > 0) draft.parameter("weight", {count}, Role::vector, initialize);
  return draft.finish(std::make_unique<CustomAdapter>(layer, kind, monitor), {x}, x.shape,
                      {.backward_reads_input = true});
}

void run_custom_loss(const CustomLoss& loss, const op::ComputeLoss& call, Monitor& monitor) {
  monitor.phase("the program's own loss");
  const std::size_t columns = call.outputs.columns;
  std::vector<float> gradient(columns);  // Apart, since the call's may replace the outputs.
  for (std::size_t row = 0; row < call.outputs.rows; ++row, monitor.progress()) {
    const float label = call.kind == Loss::ce ? static_cast<float>(call.targets.classes[row]) : 0;
    const std::span<const float> targets = call.kind == Loss::ce
                                               ? std::span<const float>(&label, 1)
                                               : std::span(call.targets.values + row * columns, columns);
    call.row_losses[row] = loss(row_of(call.outputs, row), targets, gradient);
    if (call.gradient.data != nullptr) std::ranges::copy(gradient, call.gradient.row(row));
  }
}

}  // namespace lockstep
