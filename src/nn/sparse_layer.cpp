#include "nn/sparse_layer.hpp"

#include <algorithm>

#include "core/sparse_gradient.hpp"
#include "core/sparse_rows.hpp"

namespace lockstep {
namespace {

class SparseDense final : public Layer {
 public:
  SparseDense(WeightAndBias place, Fused after)
      : dense_(make_dense(place, Fused::nothing, after)), place_(place), after_(after) {}

  void initialize(RandomKey key, std::span<float> weights) const override { dense_->initialize(key, weights); }

  void forward(const Pass& pass, ConstMatrix input, Matrix output) const override {
    if (pass.sparse_input == nullptr) return dense_->forward(pass, input, output);
    for (std::size_t unit = 0; unit < output.columns; ++unit) {
      const float* const weights = pass.weights + place_.weight.begin + unit * input.columns;
      const float bias = pass.weights[place_.bias.begin + unit];
      for (std::size_t row = 0; row < output.rows; ++row) {
        float sum = bias;
        for (const auto [feature, value] : pass.sparse_input->row(row)) sum += value * weights[feature];
        output.row(row)[unit] = after_ == Fused::relu && sum < 0 ? 0 : sum;
      }
    }
  }

  void backward(const Pass& pass, ConstMatrix /*input*/, ConstMatrix /*output*/, ConstMatrix output_gradient,
                Matrix /*input_gradient*/) const override {
    const std::span<float> bias(pass.gradients + place_.bias.begin, place_.bias.size());
    std::ranges::fill(bias, 0.0F);
    pass.sparse_gradient->restart(pass.sparse_input->entries.size());
    for (std::size_t row = 0; row < output_gradient.rows; ++row) {
      const float* const gradient = output_gradient.row(row);
      for (std::size_t unit = 0; unit < bias.size(); ++unit) bias[unit] += gradient[unit];
      for (const auto [feature, value] : pass.sparse_input->row(row))
        pass.sparse_gradient->add(feature, value, gradient);
    }
  }

 private:
  std::unique_ptr<Layer> dense_;
  WeightAndBias place_;
  Fused after_;
};

}  // namespace

std::unique_ptr<Layer> make_sparse_dense(WeightAndBias place, Fused after) {
  return std::make_unique<SparseDense>(place, after);
}

}  // namespace lockstep
