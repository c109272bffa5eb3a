#include <algorithm>

#include "nn/initializers.hpp"
#include "nn/layer_draft.hpp"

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
  explicit LayerNormLayer(float epsilon) : epsilon_(epsilon) {}

  void forward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::LayerNorm{tensors.input().tokens(), norm_weights(tensors), tensors.output.tokens(), epsilon_});
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::LayerNormGradients{
        tensors.input().tokens(), norm_weights(tensors).weight, tensors.output_gradient.tokens(),
        norm_gradients(tensors), tensors.input_gradient().tokens(), pass.write, tensors.input_write, epsilon_});
  }

 private:
  float epsilon_;
};

class GroupNormLayer final : public Layer {
 public:
  GroupNormLayer(std::size_t groups, float epsilon) : groups_(groups), epsilon_(epsilon) {}

  void forward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(
        op::GroupNorm{tensors.input(), groups_, norm_weights(tensors), epsilon_, tensors.output, saved(tensors)});
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::GroupNormGradients{tensors.input(), groups_, norm_weights(tensors).weight, saved(tensors),
                                            tensors.output_gradient, norm_gradients(tensors), tensors.input_gradient(),
                                            pass.write});
  }

 private:
  static RowNorm* saved(const Tensors& tensors) { return reinterpret_cast<RowNorm*>(tensors.saved); }

  std::size_t groups_;
  float epsilon_;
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

  // A batch of one sample uses the running statistics, since a row has no variance to measure.
  op::NormSource source(const Pass& pass, const Tensors& tensors) const {
    const bool measures = pass.training() && tensors.learns && tensors.output.rows > 1;
    return {measures ? std::optional(groups_) : std::nullopt,
            {tensors.parameters[kMean].weight.data, tensors.parameters[kVariance].weight.data},
            tensors.saved};
  }

  NormGroups groups_;
};

void add_weight_and_bias(LayerDraft& draft, std::size_t channels) {
  draft.parameter("weight", {channels}, Role::vector, ones());
  draft.parameter("bias", {channels}, Role::vector);
}

// PyTorch's norms take a width in that place, which would convert without a word.
void require_epsilon(const LayerDraft& draft, float epsilon) {
  draft.require(epsilon >= 0 && epsilon < 1,
                "has the epsilon {}, which must be from 0 to below 1; a norm takes its width from its input", epsilon);
}

void require_features(const LayerDraft& draft, Shape input) {
  draft.require(!input.is_image(),
                "needs a row of features, and gets an image of {}; put flatten before it, or use batchnorm",
                input.text());
}

}  // namespace

Value Builder::layer_norm(std::string_view name, Value x, float epsilon) {
  LayerDraft draft(*this, name, "layernorm", {x});
  require_epsilon(draft, epsilon);
  require_features(draft, x.shape);
  add_weight_and_bias(draft, x.shape.channels);
  return draft.finish(std::make_unique<LayerNormLayer>(epsilon), x.shape,
                      {.backward_reads_input = true, .can_add_input_gradient = true});
}

Value Builder::rms_norm(std::string_view name, Value x, float epsilon, std::size_t width) {
  LayerDraft draft(*this, name, "RMS norm", {x});
  require_epsilon(draft, epsilon);
  require_features(draft, x.shape);
  if (width == 0) width = x.shape.channels;
  draft.require(x.shape.channels % width == 0, "has the width {}, into which {} do not divide", width, x.shape.text());
  draft.parameter("weight", {width}, Role::vector, ones());
  return draft.finish(std::make_unique<RmsNormLayer>(epsilon, width), x.shape,
                      {.backward_reads_input = true, .can_add_input_gradient = true});
}

Value Builder::group_norm(std::string_view name, Value x, std::size_t groups, float epsilon) {
  LayerDraft draft(*this, name, "group norm", {x});
  require_epsilon(draft, epsilon);
  draft.require_size("the groups", groups);
  draft.require(x.shape.channels % groups == 0, "has {} groups, into which the channels of {} do not divide", groups,
                x.shape.text());
  add_weight_and_bias(draft, x.shape.channels);
  return draft.finish(std::make_unique<GroupNormLayer>(groups, epsilon), x.shape,
                      {.backward_reads_input = true, .saved_floats = groups * sizeof(RowNorm) / sizeof(float)});
}

Value Builder::batch_norm(std::string_view name, Value x) {
  LayerDraft draft(*this, name, "batchnorm", {x});
  const std::size_t channels = x.shape.channels;
  add_weight_and_bias(draft, channels);
  draft.parameter("running_mean", {channels}, Role::statistic);
  draft.parameter("running_var", {channels}, Role::statistic, ones());
  draft.parameter("num_batches_tracked", {}, Role::counter);
  const NormGroups groups{options_->norm_group};
  if (draft.learns()) graph_->groups = groups;
  // A group saves two floats for each channel, and has two samples at least.
  return draft.finish(std::make_unique<BatchNormLayer>(groups), x.shape,
                      {.backward_reads_input = true, .saved_floats = channels, .can_apply_relu = true});
}

}  // namespace lockstep
