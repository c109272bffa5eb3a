#include <algorithm>

#include "core/error.hpp"
#include "nn/builder.hpp"

namespace lockstep {
namespace {

/// A layer that scales and shifts what it has normalised.
class NormLayer : public Layer {
 public:
  NormLayer(Range weight, Range bias) : weight_(weight), bias_(bias) {}

  void initialize(RandomKey /*key*/, std::span<float> weights) const override {
    std::ranges::fill(slice(weights, weight_), 1.0F);
    std::ranges::fill(slice(weights, bias_), 0.0F);
  }

 protected:
  template <class T>
  op::NormView<T> view(T* flat) const {
    return {flat + weight_.begin, flat + bias_.begin};
  }

  op::NormView<float> gradients(const Pass& pass, const Tensors& tensors) const {
    return tensors.learns ? view(pass.gradients) : op::NormView<float>();
  }

 private:
  Range weight_;
  Range bias_;
};

class LayerNormLayer final : public NormLayer {
 public:
  using NormLayer::NormLayer;

  void forward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::LayerNorm{tensors.input().tokens(), view(pass.weights), tensors.output.tokens()});
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::LayerNormGradients{tensors.input().tokens(), view(pass.weights).weight,
                                            tensors.output_gradient.tokens(), gradients(pass, tensors),
                                            tensors.input_gradient().tokens(), pass.write});
  }
};

class RmsNormLayer final : public NormLayer {
 public:
  RmsNormLayer(Range weight, float epsilon) : NormLayer(weight, {}), epsilon_(epsilon) {}

  void forward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(
        op::RmsNorm{tensors.input().tokens(), view(pass.weights).weight, epsilon_, tensors.output.tokens()});
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::RmsNormGradients{tensors.input().tokens(), view(pass.weights).weight, epsilon_,
                                          tensors.output_gradient.tokens(), gradients(pass, tensors).weight,
                                          tensors.input_gradient().tokens(), pass.write});
  }

 private:
  float epsilon_;
};

/// The groups' statistics travel in the running ones' place among the gradients.
class BatchNormLayer final : public NormLayer {
 public:
  BatchNormLayer(Range weight, Range bias, Range mean, Range variance, NormGroups groups)
      : NormLayer(weight, bias), mean_(mean), variance_(variance), groups_(groups) {}

  void initialize(RandomKey key, std::span<float> weights) const override {
    NormLayer::initialize(key, weights);
    std::ranges::fill(slice(weights, variance_), 1.0F);
  }

  void forward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(
        op::BatchNorm{tensors.input(), view(pass.weights), source(pass, tensors), tensors.after, tensors.output});
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::BatchNormGradients{tensors.input(), view(pass.weights).weight, source(pass, tensors),
                                            tensors.output_gradient, gradients(pass, tensors),
                                            tensors.learns ? moments(pass.gradients) : op::Moments<float>(),
                                            tensors.input_gradient(), pass.write});
  }

 private:
  template <class T>
  op::Moments<T> moments(T* flat) const {
    return {flat + mean_.begin, flat + variance_.begin};
  }

  // One sample has no variance to measure.
  op::NormSource source(const Pass& pass, const Tensors& tensors) const {
    const bool measures = pass.training() && tensors.learns && tensors.output.rows > 1;
    return {measures ? std::optional(groups_) : std::nullopt, moments(pass.weights), tensors.saved};
  }

  Range mean_;
  Range variance_;
  NormGroups groups_;
};

}  // namespace

Value Builder::layer_norm(std::string_view name, Value x) {
  Draft draft(*this, name, "layernorm");
  if (x.shape.is_image())
    refuse("{} needs a row of features, and gets an image; put flatten before it, or use batchnorm", draft.name());
  const Range weight = draft.parameter("weight", {x.shape.channels}, Role::vector);
  const Range bias = draft.parameter("bias", {x.shape.channels}, Role::vector);
  return draft.finish(std::make_unique<LayerNormLayer>(weight, bias), {x}, x.shape, {.backward_reads_input = true});
}

Value Builder::rms_norm(std::string_view name, Value x, float epsilon) {
  Draft draft(*this, name, "RMS norm");
  const Range weight = draft.parameter("weight", {x.shape.channels}, Role::vector);
  return draft.finish(std::make_unique<RmsNormLayer>(weight, epsilon), {x}, x.shape, {.backward_reads_input = true});
}

Value Builder::batch_norm(std::string_view name, Value x) {
  Draft draft(*this, name, "batchnorm");
  const std::size_t channels = x.shape.channels;
  const Range weight = draft.parameter("weight", {channels}, Role::vector);
  const Range bias = draft.parameter("bias", {channels}, Role::vector);
  const Range mean = draft.parameter("running_mean", {channels}, Role::statistic);
  const Range variance = draft.parameter("running_var", {channels}, Role::statistic);
  draft.parameter("num_batches_tracked", {}, Role::counter);
  const NormGroups groups{options_->norm_group};
  if (draft.learns()) graph_->groups = groups;
  // A group saves two floats for each channel, and has two samples at least.
  return draft.finish(std::make_unique<BatchNormLayer>(weight, bias, mean, variance, groups), {x}, x.shape,
                      {.backward_reads_input = true, .saved_floats = channels, .can_apply_relu = true});
}

}  // namespace lockstep
