// The layers that end a graph. A loss takes its gradients in its forward pass, while the outputs are in the cache.

#include <algorithm>
#include <stdexcept>

#include "nn/builder.hpp"
#include "nn/custom_parts.hpp"
#include "nn/layers/head.hpp"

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
/// tokens' vectors, the ids of the next tokens, and for a packed batch the rows that those follow.
class NextTokenLoss final : public LossLayer {
 public:
  NextTokenLoss(const LossOptions& options, Head head, std::size_t chunk_tokens)
      : LossLayer(options), head_(std::move(head)), chunk_tokens_(chunk_tokens) {}

  void forward(const Pass& pass, const Tensors& tensors) const override {
    const std::int32_t* const rows = tensors.inputs[2].ids;
    const ConstMatrix scored = Head::scored_rows(pass, tensors, rows);
    const Matrix of_all = tensors.input_gradient().tokens();
    const bool scatters = rows != nullptr && of_all.data != nullptr;
    const Matrix gradient = scatters ? Head::in_scratch(tensors, 1) : of_all;
    const Preferences preferences = pass.backend.preferences();
    const std::size_t vocabulary = tensors.parameters[0].weight.rows;
    const std::size_t columns = round_up(vocabulary, preferences.logit_multiple);
    const std::size_t fitting = chunk_tokens_ * preferences.chunk_factor * vocabulary / columns;
    // Without tokens there is still a chunk, which writes its zeros.
    const std::size_t chunks = std::max<std::size_t>(ceil_div(scored.rows, fitting), 1);
    // A back end that wants few shapes gets full chunks, and then the rest.
    const std::size_t unit = preferences.length_multiple > 1 ? fitting : 1;
    for (std::size_t index = 0; index < chunks; ++index) {
      const Range chunk = part_of({0, scored.rows}, index, chunks, unit);
      const Matrix logits{tensors.chunk, chunk.size(), columns, preferences.activations};
      head_.forward(pass, tensors, scored.part(chunk), logits);
      if (pass.predicted_tokens != nullptr)
        pass.backend.run(op::ArgMax{logits, pass.predicted_tokens + chunk.begin, columns - vocabulary});
      compute(pass, logits, {tensors.inputs[1].ids + chunk.begin}, tensors.output.data + chunk.begin,
              pass.training() ? logits : Matrix(), columns - vocabulary);
      if (!pass.training()) continue;
      head_.backward(pass, tensors, scored.part(chunk), logits, index == 0 ? pass.write : Write::add,
                     gradient.data != nullptr ? gradient.part(chunk) : Matrix());
    }
    if (scatters) pass.backend.run(op::EmbeddingGradient{{rows}, gradient, of_all});
  }

 private:
  Head head_;
  std::size_t chunk_tokens_;
};

/// A language model's head without the loss, for generation. Its second input has the rows that get logits.
class LogitsLayer final : public Layer {
 public:
  explicit LogitsLayer(Head head) : head_(std::move(head)) {}

  void forward(const Pass& pass, const Tensors& tensors) const override {
    head_.forward(pass, tensors, Head::scored_rows(pass, tensors, tensors.inputs[1].ids), tensors.output.tokens());
  }

  void backward(const Pass& /*pass*/, const Tensors& /*tensors*/) const override {
    throw std::logic_error("a model that generates does not learn");
  }

 private:
  Head head_;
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
  if (!tied) draft.token_table(vocabulary, x.shape.channels);
  const std::size_t tokens = x.shape.height;
  const bool trains_tokens = tied || (options_->lora && options_->lora->trains_tokens_of_head);
  Head head(trains_tokens ? options_->trainable_tokens() : std::vector<std::int32_t>());
  Traits traits{.scratch_floats = tokens * head.scratch_floats(x.shape.channels, options_->is_packed),
                .has_token_rows = trains_tokens,
                .multiply_adds = vocabulary * x.shape.size()};
  std::vector inputs{x};
  if (!options_->generates) inputs.push_back(input({kNextTokensInput, InputType::ids, {tokens}}));
  if (options_->is_packed) inputs.push_back(input({kScoredRowsInput, InputType::ids, {tokens}}));
  if (options_->generates)
    return draft.finish(std::make_unique<LogitsLayer>(std::move(head)), inputs, {vocabulary, tokens}, traits);
  const std::size_t chunk_tokens = std::clamp<std::size_t>(kMaxLogits / vocabulary, 1, kMaxChunkTokens);
  traits.chunk_floats = chunk_tokens * vocabulary;
  traits.is_loss = true;
  return draft.finish(std::make_unique<NextTokenLoss>(options_->loss, std::move(head), chunk_tokens), inputs,
                      {1, tokens}, traits);
}

}  // namespace lockstep
