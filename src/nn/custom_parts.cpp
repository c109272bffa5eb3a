#include "nn/custom_parts.hpp"

#include <algorithm>
#include <vector>

#include "core/error.hpp"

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
  CustomAdapter(const CustomLayer& layer, const std::string& name, Range parameters, Monitor& monitor)
      : layer_(layer), phase_("the layer @" + name), parameters_(parameters), monitor_(monitor) {}

  void initialize(RandomKey /*key*/, std::span<float> weights) const override {
    layer_.initialize(slice(weights, parameters_));
  }

  void forward(const Pass& pass, ConstMatrix input, Matrix output) const override {
    monitor_.phase(phase_);
    for (std::size_t row = 0; row < input.rows; ++row, monitor_.progress()) {
      layer_.forward(own(pass.weights), row_of(input, row), row_of(output, row));
    }
  }

  void backward(const Pass& pass, ConstMatrix input, ConstMatrix /*output*/, ConstMatrix output_gradient,
                Matrix input_gradient) const override {
    monitor_.phase(phase_);
    std::ranges::fill(own(pass.gradients), 0.0F);
    std::vector<float> spare(input_gradient.data == nullptr ? input.columns : 0);
    for (std::size_t row = 0; row < input.rows; ++row, monitor_.progress()) {
      layer_.backward(own(pass.weights), row_of(input, row), row_of(output_gradient, row),
                      row_or_spare(input_gradient, row, spare), own(pass.gradients));
    }
  }

 private:
  template <class T>
  std::span<T> own(T* flat) const {
    return {flat + parameters_.begin, parameters_.size()};
  }

  const CustomLayer& layer_;
  std::string phase_;
  Range parameters_;
  Monitor& monitor_;
};

}  // namespace

const CustomLayer& CustomParts::find(const std::string& name) const {
  if (extensions_ != nullptr && extensions_->layers.contains(name)) return *extensions_->layers.at(name);
  refuse("the model has the layer @{}, which only a program that defines it on the library can run", name);
}

std::size_t CustomParts::parameter_count(const std::string& name, std::size_t width) const {
  return find(name).parameter_count(width);
}

std::unique_ptr<Layer> CustomParts::make_layer(const std::string& name, Range parameters) const {
  return std::make_unique<CustomAdapter>(find(name), name, parameters, *monitor_);
}

void CustomParts::loss(ConstMatrix outputs, ConstMatrix targets, float* row_losses, Matrix gradient) const {
  monitor_->phase("the program's own loss");
  std::vector<float> spare(gradient.data == nullptr ? outputs.columns : 0);
  for (std::size_t row = 0; row < outputs.rows; ++row, monitor_->progress()) {
    row_losses[row] = extensions_->loss(row_of(outputs, row), row_of(targets, row), row_or_spare(gradient, row, spare));
  }
}

}  // namespace lockstep
