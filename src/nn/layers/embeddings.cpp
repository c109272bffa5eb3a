// Tables with a vector for each token, or for each position.

#include <fmt/format.h>

#include "nn/builder.hpp"
#include "nn/initializers.hpp"

namespace lockstep {
namespace {

/// If there are `trainable_tokens`, the table is frozen, and a second parameter has their rows.
class TokenEmbedding final : public Layer {
 public:
  explicit TokenEmbedding(std::vector<std::int32_t> trainable_tokens)
      : trainable_tokens_(std::move(trainable_tokens)) {}

  /// A head then writes the table's gradient first, and this layer adds to it.
  void tie() { is_tied_ = true; }

  void forward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::Embed{{tensors.inputs[0].ids}, tensors.parameters[0].weight, tensors.output.tokens()});
    if (!trainable_tokens_.empty())
      pass.backend.run(op::Embed{trained_rows(tensors), tensors.parameters[1].weight, tensors.output.tokens()});
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::EmbeddingGradient{trained_rows(tensors), tensors.output_gradient.tokens(),
                                           tensors.parameters.back().gradient, is_tied_ ? Write::add : pass.write});
  }

 private:
  op::Lookup trained_rows(const Tensors& tensors) const {
    return {tensors.inputs[0].ids,
            {},
            trainable_tokens_.empty() ? nullptr : trainable_tokens_.data(),
            trainable_tokens_.size()};
  }

  std::vector<std::int32_t> trainable_tokens_;
  bool is_tied_ = false;
};

class PositionEmbedding final : public Layer {
 public:
  void forward(const Pass& pass, const Tensors& tensors) const override {
    tensors.for_each_segment([&](const Segment& segment) {
      pass.backend.run(op::Embed{
          {nullptr, segment.sequences}, tensors.parameters[0].weight, tensors.output.tokens().part(segment.tokens)});
    });
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    tensors.for_each_segment([&](const Segment& segment) {
      pass.backend.run(op::EmbeddingGradient{{nullptr, segment.sequences},
                                             tensors.output_gradient.tokens().part(segment.tokens),
                                             tensors.parameters[0].gradient,
                                             segment.tokens.begin == 0 ? pass.write : Write::add});
    });
  }
};

}  // namespace

Embedding Builder::token_embedding(std::string_view name, Value tokens, std::size_t vocabulary, std::size_t width) {
  Draft draft(*this, name, fmt::format("embedding of {} tokens", vocabulary));
  const ParameterId table = draft.token_table(vocabulary, width);
  return {draft.finish(std::make_unique<TokenEmbedding>(options_->trainable_tokens()), {tokens},
                       {width, tokens.shape.size()}, {.has_token_rows = true}),
          table};
}

Value Builder::position_embedding(std::string_view name, Value tokens, std::size_t positions, std::size_t width) {
  Draft draft(*this, name, fmt::format("embedding of {} positions", positions));
  draft.weight_matrix({positions, width}, normal_values(LinearShape().stddev));
  return draft.finish(std::make_unique<PositionEmbedding>(), {tokens}, {width, tokens.shape.size()});
}

void Builder::tie(const Embedding& embedding, Draft& head) {
  head.borrow(embedding.table);
  dynamic_cast<TokenEmbedding&>(*graph_->nodes[embedding.vectors.index].layer).tie();
}

}  // namespace lockstep
