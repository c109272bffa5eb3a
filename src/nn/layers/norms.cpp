#include <algorithm>

#include "core/error.hpp"
#include "nn/builder.hpp"
#include "nn/initializers.hpp"

namespace lockstep {
namespace {

// A norm's first two parameters are its weight and its bias.

op::NormView<const float> norm_weights(const Tensors& tensors) {
  return {tensors.parameters[0].weight.data, tensors.parameters[1].weight.data};
}

op::NormView<float> norm_gradients(const Tensors& tensors) {
  return {tensors.parameters[0].gradient.data, tensors.parameters[1].gradient.data};
}

class LayerNormLayer final : public Layer {
 public:
  void forward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::LayerNorm{tensors.input().tokens(), norm_weights(tensors), tensors.output.tokens()});
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::LayerNormGradients{tensors.input().tokens(), norm_weights(tensors).weight,
                                            tensors.output_gradient.tokens(), norm_gradients(tensors),
                                            tensors.input_gradient().tokens(), pass.write, tensors.input_write});
  }
};

class RmsNormLayer final : public Layer {
 public:
  RmsNormLayer(float epsilon, std::size_t width) : epsilon_(epsilon), width_(width) {}

  void forward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(
        op::RmsNorm{in_rows(tensors.input()), tensors.parameters[0].weight.data, epsilon_, in_rows(tensors.output)});
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    const ParameterView& scale = tensors.parameters[0];
    pass.backend.run(op::RmsNormGradients{in_rows(tensors.input()), scale.weight.data, epsilon_,
                                          in_rows(tensors.output_gradient), scale.gradient.data,
                                          in_rows(tensors.input_gradient()), pass.write, tensors.input_write});
  }

 private:
  template <class T>
  MatrixView<T> in_rows(const TensorView<T>& tensor) const {
    return {tensor.data, tensor.size() / width_, width_, tensor.storage};
  }

  float epsilon_;
  std::size_t width_;
};

/// The groups' statistics travel in the running ones' place among the gradients.
class BatchNormLayer final : public Layer {
 public:
  explicit BatchNormLayer(NormGroups groups) : groups_(groups) {}

  void forward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(
        op::BatchNorm{tensors.input(), norm_weights(tensors), source(pass, tensors), tensors.after, tensors.output});
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    const op::Moments<float> sums{tensors.parameters[kMean].gradient.data, tensors.parameters[kVariance].gradient.data};
    pass.backend.run(op::BatchNormGradients{tensors.input(), norm_weights(tensors).weight, source(pass, tensors),
                                            tensors.output_gradient, norm_gradients(tensors), sums,
                                            tensors.input_gradient(), pass.write});
  }

 private:
  static constexpr std::size_t kMean = 2;
  static constexpr std::size_t kVariance = 3;

  // One sample has no variance to measure.
  op::NormSource source(const Pass& pass, const Tensors& tensors) const {
    const bool measures = pass.training() && tensors.learns && tensors.output.rows > 1;
    return {measures ? std::optional(groups_) : std::nullopt,
            {tensors.parameters[kMean].weight.data, tensors.parameters[kVariance].weight.data},
            tensors.saved};
  }

  NormGroups groups_;
};

}  // namespace

Value Builder::layer_norm(std::string_view name, Value x) {
  Draft draft(*this, name, "layernorm");
  if (x.shape.is_image())
    refuse("{} needs a row of features, and gets an image; put flatten before it, or use batchnorm", draft.name());
  draft.parameter("weight", {x.shape.channels}, Role::vector, ones());
  draft.parameter("bias", {x.shape.channels}, Role::vector);
  return draft.finish(std::make_unique<LayerNormLayer>(), {x}, x.shape,
                      {.backward_reads_input = true, .can_add_input_gradient = true});
}

Value Builder::rms_norm(std::string_view name, Value x, float epsilon, std::size_t width) {
  Draft draft(*this, name, "RMS norm");
  if (width == 0) width = x.shape.channels;
  draft.parameter("weight", {width}, Role::vector, ones());
  return draft.finish(std::make_unique<RmsNormLayer>(epsilon, width), {x}, x.shape,
                      {.backward_reads_input = true, .can_add_input_gradient = true});
}

Value Builder::batch_norm(std::string_view name, Value x) {
  Draft draft(*this, name, "batchnorm");
  const std::size_t channels = x.shape.channels;
  draft.parameter("weight", {channels}, Role::vector, ones());
  draft.parameter("bias", {channels}, Role::vector);
  draft.parameter("running_mean", {channels}, Role::statistic);
  draft.parameter("running_var", {channels}, Role::statistic, ones());
  draft.parameter("num_batches_tracked", {}, Role::counter);
  const NormGroups groups{options_->norm_group};
  if (draft.learns()) graph_->groups = groups;
  // A group saves two floats for each channel, and has two samples at least.
  return draft.finish(std::make_unique<BatchNormLayer>(groups), {x}, x.shape,
                      {.backward_reads_input = true, .saved_floats = channels, .can_apply_relu = true});
}

}  // namespace lockstep
