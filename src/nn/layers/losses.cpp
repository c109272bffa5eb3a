// The layers that end a graph. A loss takes its gradients in its forward pass, while the outputs are in the cache.

#include <algorithm>
#include <stdexcept>
#include <vector>

#include "cluster/activity.hpp"
#include "nn/built_in_layers.hpp"
#include "nn/layer_draft.hpp"
#include "nn/layers/embeddings.hpp"
#include "nn/layers/head.hpp"

namespace lockstep {
namespace {

/// Does the work of `call` with a program's own loss, which gets a whole `sample` at a time.
/// A step takes the mean over all positions. So each position gets the whole sample's loss.
void run_custom_loss(const CustomLoss& loss, const op::ComputeLoss& call, Shape sample, Activity& activity) {
  const PhaseScope phase(activity, "the program's own loss");
  const std::size_t positions = sample.pixels();
  std::vector<float> outputs(sample.size());
  std::vector<float> targets(call.kind == Loss::ce ? positions : outputs.size());
  std::vector<float> gradient(outputs.size());
  const auto to_pytorch = [&](const float* values, std::vector<float>& ordered) {
    for (std::size_t at = 0; at < ordered.size(); ++at) ordered[place_in_pytorch(sample, at)] = values[at];
  };
  for (std::size_t row = 0; row < call.outputs.rows; row += positions, activity.advance()) {
    to_pytorch(call.outputs.row(row), outputs);
    if (call.kind == Loss::ce) {
      std::transform(call.targets.classes + row, call.targets.classes + row + positions, targets.begin(),
                     [](std::int32_t label) { return static_cast<float>(label); });
    } else {
      to_pytorch(call.targets.values + row * sample.channels, targets);
    }
    std::ranges::fill(gradient, 0.0F);
    std::fill_n(call.row_losses + row, positions, loss(outputs, targets, gradient));
    for (std::size_t at = 0; call.gradient.data != nullptr && at < gradient.size(); ++at)
      call.gradient.row(row)[at] = gradient[place_in_pytorch(sample, at)] * static_cast<float>(positions);
  }
}

class LossLayer : public Layer {
 public:
  explicit LossLayer(const BuildOptions& options)
      : options_(options.loss), custom_(options.custom_loss()), activity_(options.activity) {}

  void backward(const Pass& /*pass*/, const Tensors& /*tensors*/) const final {}

 protected:
  /// A program's own loss is called with the rows of one `sample` at a time.
  void compute(const Pass& pass, ConstMatrix outputs, Shape sample, op::Targets targets, float* losses, Matrix gradient,
               std::size_t padding = 0) const {
    const float smoothing = pass.training() ? options_.smoothing : 0;
    const op::ComputeLoss call{options_.kind, outputs, targets, losses, gradient, smoothing, padding};
    custom_ != nullptr ? run_custom_loss(*custom_, call, sample, *activity_) : pass.backend.run(call);
  }

 private:
  LossOptions options_;
  const CustomLoss* custom_;  ///< Replaces the built-in maths, unless it is null.
  Activity* activity_;
};

/// Its inputs are the model's outputs, the labels, and perhaps their class weights. It gives a loss for each sample, or
/// for each pixel or token of one.
class LabelLoss final : public LossLayer {
 public:
  using LossLayer::LossLayer;

  void forward(const Pass& pass, const Tensors& tensors) const override {
    const Operand& labels = tensors.inputs[1];
    const Matrix gradient = tensors.input_gradient().tokens();
    compute(pass, tensors.input().tokens(), tensors.input().shape, {labels.ids, labels.data}, tensors.output.data,
            gradient);
    const float* const weights = tensors.inputs[2].data;
    if (weights == nullptr || !pass.training()) return;
    pass.backend.run(op::ScaleRows{weights, tensors.output.tokens()});
    pass.backend.run(op::ScaleRows{weights, gradient});
  }
};

/// A language model's head and loss in one, so that logits exist only for a chunk of tokens. Its inputs are the
/// tokens' vectors, the ids of the next tokens, and for a packed batch the rows that those follow.
class NextTokenLoss final : public LossLayer {
 public:
  NextTokenLoss(const BuildOptions& options, Head head, std::size_t chunk_tokens)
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
    const std::size_t unit = preferences.wants_few_shapes() ? fitting : 1;
    for (std::size_t index = 0; index < chunks; ++index) {
      const Range chunk = part_of({0, scored.rows}, index, chunks, unit);
      const Matrix logits{tensors.chunk, chunk.size(), columns, preferences.activations};
      head_.forward(pass, tensors, scored.part(chunk), logits);
      if (pass.predicted_tokens != nullptr)
        pass.backend.run(op::ArgMax{logits, pass.predicted_tokens + chunk.begin, columns - vocabulary});
      compute(pass, logits, {columns}, {tensors.inputs[1].ids + chunk.begin}, tensors.output.data + chunk.begin,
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

Value label_loss(const Builder& net, Value outputs) {
  LayerDraft draft(net, "loss", "loss", {outputs});
  const LossOptions& options = draft.options().loss;
  const Node& last = draft.graph().nodes.back();
  if (last.traits.gives_probabilities && options.kind != Loss::mse && draft.options().custom_loss() == nullptr)
    refuse("the model ends in {}, but the loss, {}, works on logits; remove that layer", last.name,
           name_in(kLossNames, options.kind));
  const std::size_t positions = outputs.shape.pixels();
  draft.add_input(options.kind == Loss::ce ? Input{kLabelsInput, InputType::ids, {positions}}
                                           : Input{kLabelsInput, InputType::floats, {outputs.shape.size()}});
  if (options.has_class_weights) draft.add_input({kClassWeightInput, InputType::floats, {positions}});
  return draft.finish(std::make_unique<LabelLoss>(draft.options()), Shape::sequence(positions, 1), {.is_loss = true});
}

Value next_token_head(const Builder& net, std::string_view name, Value x, const Embedding& embedding, bool tied) {
  // Each chunk reads all the weights, so it should be long.
  constexpr std::size_t kMaxChunkTokens = 512;
  constexpr std::size_t kMaxLogits = std::size_t{16} << 20;
  LayerDraft draft(net, name, tied ? "tied head" : "head", {x});
  const BuildOptions& options = draft.options();
  const std::size_t vocabulary = draft.graph().parameters[embedding.table].shape.front();
  if (tied) tie(embedding, draft);
  if (!tied) add_token_table(draft, vocabulary, x.shape.channels);
  const std::size_t tokens = x.shape.height;
  const bool trains_tokens = tied || (options.lora && options.lora->trains_tokens_of_head);
  Head head(trains_tokens ? options.trainable_tokens() : std::vector<std::int32_t>());
  Traits traits{.scratch_floats = tokens * head.scratch_floats(x.shape.channels, options.is_packed),
                .has_token_rows = trains_tokens,
                .multiply_adds = vocabulary * x.shape.size()};
  if (!options.generates) draft.add_input({kNextTokensInput, InputType::ids, {tokens}});
  if (options.is_packed) draft.add_input({kScoredRowsInput, InputType::ids, {tokens}});
  if (options.generates)
    return draft.finish(std::make_unique<LogitsLayer>(std::move(head)), Shape::sequence(tokens, vocabulary), traits);
  const std::size_t chunk_tokens = std::clamp<std::size_t>(kMaxLogits / vocabulary, 1, kMaxChunkTokens);
  traits.chunk_floats = chunk_tokens * vocabulary;
  traits.is_loss = true;
  return draft.finish(std::make_unique<NextTokenLoss>(options, std::move(head), chunk_tokens),
                      Shape::sequence(tokens, 1), traits);
}

}  // namespace lockstep
