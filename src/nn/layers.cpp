#include "nn/layers.hpp"

#include <algorithm>
#include <cmath>

namespace lockstep {
namespace {

class Dense final : public Layer {
 public:
  Dense(WeightAndBias place, Fused before, Fused after)
      : place_(place),
        outputs_(place.bias.size()),
        inputs_(place.weight.size() / outputs_),
        before_(before),
        after_(after) {}

  void initialize(RandomKey key, std::span<float> weights) const override {
    const float bound = 1 / std::sqrt(static_cast<float>(inputs_));
    std::uint64_t drawn = 0;
    for (const Range range : {place_.weight, place_.bias}) {
      for (float& weight : slice(weights, range)) weight = (2 * key.uniform(drawn++) - 1) * bound;
    }
  }

  void forward(const Pass& pass, ConstMatrix input, Matrix output) const override {
    pass.backend.dense(input, view(pass.weights), after_, output);
  }

  void backward(const Pass& pass, ConstMatrix input, ConstMatrix /*output*/, ConstMatrix output_gradient,
                Matrix input_gradient) const override {
    pass.backend.dense_parameter_gradients(input, output_gradient, view(pass.gradients));
    if (input_gradient.data == nullptr) return;
    pass.backend.dense_input_gradient(input, before_, view(pass.weights).weight, output_gradient, input_gradient);
  }

 private:
  template <class T>
  DenseView<T> view(T* flat) const {
    return {{flat + place_.weight.begin, outputs_, inputs_}, flat + place_.bias.begin};
  }

  WeightAndBias place_;
  std::size_t outputs_;
  std::size_t inputs_;
  Fused before_;
  Fused after_;
};

class LayerNorm final : public Layer {
 public:
  explicit LayerNorm(WeightAndBias place) : place_(place) {}

  void initialize(RandomKey /*key*/, std::span<float> weights) const override {
    std::ranges::fill(slice(weights, place_.weight), 1.0F);
    std::ranges::fill(slice(weights, place_.bias), 0.0F);
  }

  void forward(const Pass& pass, ConstMatrix input, Matrix output) const override {
    pass.backend.layer_norm(input, view(pass.weights), output);
  }

  void backward(const Pass& pass, ConstMatrix input, ConstMatrix /*output*/, ConstMatrix output_gradient,
                Matrix input_gradient) const override {
    pass.backend.layer_norm_gradients(input, view(pass.weights).weight, output_gradient, view(pass.gradients),
                                      input_gradient);
  }

 private:
  template <class T>
  NormView<T> view(T* flat) const {
    return {flat + place_.weight.begin, flat + place_.bias.begin};
  }

  WeightAndBias place_;
};

class ActivationLayer final : public Layer {
 public:
  explicit ActivationLayer(Activation kind) : kind_(kind) {}

  void forward(const Pass& pass, ConstMatrix input, Matrix output) const override {
    pass.backend.activate(kind_, input, output);
  }

  void backward(const Pass& pass, ConstMatrix input, ConstMatrix output, ConstMatrix output_gradient,
                Matrix input_gradient) const override {
    pass.backend.activation_gradient(kind_, input, output, output_gradient, input_gradient);
  }

 private:
  Activation kind_;
};

class Dropout final : public Layer {
 public:
  Dropout(float rate, std::size_t index) : rate_(rate), index_(index) {}

  void forward(const Pass& pass, ConstMatrix input, Matrix output) const override {
    pass.backend.dropout(mask(pass), input, output);
  }

  void backward(const Pass& pass, ConstMatrix /*input*/, ConstMatrix /*output*/, ConstMatrix output_gradient,
                Matrix input_gradient) const override {
    pass.backend.dropout(mask(pass), output_gradient, input_gradient);
  }

 private:
  DropoutMask mask(const Pass& pass) const {
    return {dropout_key(pass.seed, pass.step, index_), pass.training() ? rate_ : 0, pass.first_row};
  }

  float rate_;
  std::size_t index_;
};

}  // namespace

std::unique_ptr<Layer> make_dense(WeightAndBias place, Fused before, Fused after) {
  return std::make_unique<Dense>(place, before, after);
}

std::unique_ptr<Layer> make_layer_norm(WeightAndBias place) { return std::make_unique<LayerNorm>(place); }

std::unique_ptr<Layer> make_activation(Activation kind) { return std::make_unique<ActivationLayer>(kind); }

std::unique_ptr<Layer> make_dropout(float rate, std::size_t index) { return std::make_unique<Dropout>(rate, index); }

}  // namespace lockstep
