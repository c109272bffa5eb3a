// A program's own layer runs on the host, in a phase of its own, so that one that never returns is named even if it
// keeps the CPU busy.

#include <algorithm>
#include <vector>

#include "cluster/activity.hpp"
#include "lockstep/extensions.hpp"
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
  CustomAdapter(const CustomLayer& layer, const std::string& kind, Activity* activity)
      : layer_(layer), phase_("the layer " + kind), activity_(activity) {}

  void forward(const Pass& /*pass*/, const Tensors& tensors) const override {
    const PhaseScope phase(*activity_, phase_);
    for (std::size_t row = 0; row < tensors.output.rows; ++row, activity_->advance()) {
      layer_.forward(own(tensors).weight.values(), row_of(tensors.input(), row), row_of(tensors.output, row));
    }
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    const PhaseScope phase(*activity_, phase_);
    std::vector<float> discarded(tensors.learns ? 0 : own(tensors).weight.size());
    const std::span<float> gradients = tensors.learns ? own(tensors).gradient.values() : discarded;
    if (pass.write == Write::replace) std::ranges::fill(gradients, 0.0F);
    std::vector<float> spare(tensors.input_gradient().data == nullptr ? tensors.input().columns : 0);
    for (std::size_t row = 0; row < tensors.output.rows; ++row, activity_->advance()) {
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
  Activity* activity_;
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
  return draft.finish(std::make_unique<CustomAdapter>(layer, "@" + kind, options_->activity), output,
                      {.backward_reads_input = true});
}

}  // namespace lockstep
