// The layers that end a graph. A loss takes its gradients in its forward pass, while the outputs are in the cache.

#include <algorithm>
#include <stdexcept>

#include "nn/builder.hpp"
#include "nn/custom_parts.hpp"
#include "nn/initializers.hpp"

namespace lockstep {
namespace {

class LossLayer : public Layer {
 public:
  explicit LossLayer(const LossOptions& options) : options_(options) {}

  void backward(const Pass& /*pass*/, const Tensors& /*tensors*/) const final {}

 protected:
  void compute(const Pass& pass, ConstMatrix outputs, op::Targets targets, float* losses, Matrix gradient,
               std::size_t padding = 0) const {
    const float smoothing = pass.training() ? options_.smoothing : 0;
    const op::ComputeLoss call{options_.kind, outputs, targets, losses, gradient, smoothing, padding};
    options_.custom != nullptr ? run_custom_loss(*options_.custom, call, *options_.monitor) : pass.backend.run(call);
  }

 private:
  LossOptions options_;
};

/// Its inputs are the model's outputs, the labels, and perhaps each sample's class weight.
class LabelLoss final : public LossLayer {
 public:
  using LossLayer::LossLayer;

  void forward(const Pass& pass, const Tensors& tensors) const override {
    const Operand& labels = tensors.inputs[1];
    compute(pass, tensors.input(), {labels.ids, labels.data}, tensors.output.data, tensors.input_gradient());
    const float* const weights = tensors.inputs[2].data;
    if (weights == nullptr || !pass.training()) return;
    pass.backend.run(op::ScaleRows{weights, tensors.output});
    pass.backend.run(op::ScaleRows{weights, tensors.input_gradient()});
  }
};

/// A language model's head and loss in one, so that logits exist only for a chunk of tokens. Its inputs are the
/// tokens' vectors, and the ids of the next tokens.
class NextTokenLoss final : public LossLayer {
 public:
  NextTokenLoss(const LossOptions& options, std::size_t chunk_tokens)
      : LossLayer(options), chunk_tokens_(chunk_tokens) {}

  void forward(const Pass& pass, const Tensors& tensors) const override {
    const ConstMatrix all = tensors.input().tokens();
    const ParameterView& head = tensors.parameters[0];
    const Preferences preferences = pass.backend.preferences();
    const std::size_t vocabulary = head.weight.rows;
    const std::size_t columns = round_up(vocabulary, preferences.logit_multiple);
    const std::size_t fitting = chunk_tokens_ * preferences.chunk_factor * vocabulary / columns;
    // Without tokens there is still a chunk, which writes its zeros.
    const std::size_t chunks = std::max<std::size_t>(ceil_div(all.rows, fitting), 1);
    for (std::size_t index = 0; index < chunks; ++index) {
      const Range chunk = part_of({0, all.rows}, index, chunks);
      const ConstMatrix input = all.part(chunk);
      const Matrix logits{tensors.chunk, chunk.size(), columns, preferences.activations};
      pass.backend.run(op::Dense{input, {head.weight}, Fused::nothing, logits});
      compute(pass, logits, {tensors.inputs[1].ids + chunk.begin}, tensors.output.data + chunk.begin,
              pass.training() ? logits : Matrix(), columns - vocabulary);
      if (head.gradient.data != nullptr)
        pass.backend.run(
            op::DenseParameterGradients{input, logits, {head.gradient}, index == 0 ? pass.write : Write::add});
      if (const Matrix gradient = tensors.input_gradient().tokens(); gradient.data != nullptr)
        pass.backend.run(op::DenseInputGradient{input, Fused::nothing, {head.weight}, logits, gradient.part(chunk)});
    }
  }

 private:
  std::size_t chunk_tokens_;
};

/// A language model's head without the loss, for generation.
class LogitsLayer final : public Layer {
 public:
  void forward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(
        op::Dense{tensors.input().tokens(), {tensors.parameters[0].weight}, Fused::nothing, tensors.output.tokens()});
  }

  void backward(const Pass& /*pass*/, const Tensors& /*tensors*/) const override {
    throw std::logic_error("a model that generates does not learn");
  }
};

}  // namespace

Value Builder::loss(Value outputs) {
  const LossOptions& options = options_->loss;
  const Input labels = options.kind == Loss::ce ? Input{kLabelsInput, InputType::ids, {1}}
                                                : Input{kLabelsInput, InputType::floats, {outputs.shape.size()}};
  std::vector inputs{outputs, input(labels)};
  if (options.has_class_weights) inputs.push_back(input({kClassWeightInput, InputType::floats, {1}}));
  return Draft(*this, "loss", "loss").finish(std::make_unique<LabelLoss>(options), inputs, {1}, {.is_loss = true});
}

Value Builder::next_token_head(std::string_view name, Value x, const Embedding& embedding, bool tied) {
  // Each chunk reads all the weights, so it should be long.
  constexpr std::size_t kMaxChunkTokens = 512;
  constexpr std::size_t kMaxLogits = std::size_t{16} << 20;
  Draft draft(*this, name, tied ? "tied head" : "head");
  const std::size_t vocabulary = graph_->parameters[embedding.table].shape.front();
  if (tied) tie(embedding, draft);
  if (!tied) draft.weight_matrix({vocabulary, x.shape.channels}, normal_values(LinearShape().stddev));
  const std::size_t tokens = x.shape.height;
  if (options_->generates) return draft.finish(std::make_unique<LogitsLayer>(), {x}, {vocabulary, tokens});
  const std::size_t chunk_tokens = std::clamp<std::size_t>(kMaxLogits / vocabulary, 1, kMaxChunkTokens);
  return draft.finish(
      std::make_unique<NextTokenLoss>(options_->loss, chunk_tokens),
      {x, input({kNextTokensInput, InputType::ids, {tokens}})}, {1, tokens},
      {.chunk_floats = chunk_tokens * vocabulary, .is_loss = true, .multiply_adds = vocabulary * x.shape.size()});
}

}  // namespace lockstep
