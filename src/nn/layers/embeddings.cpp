// Tables with a vector for each token or for each position, and bare parameters, which are such tables too.

#include <fmt/format.h>

#include "nn/built_in_layers.hpp"
#include "nn/initializers.hpp"
#include "nn/layer_draft.hpp"
#include "nn/layers/embeddings.hpp"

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

/// Gives each sample the same tensor, as a table with a row for each of its tokens.
class ParameterLayer final : public Layer {
 public:
  void forward(const Pass& pass, const Tensors& tensors) const override {
    const Shape shape = tensors.output.shape;
    const ConstMatrix table{tensors.parameters[0].weight.data, shape.pixels(), shape.channels};
    pass.backend.run(op::Embed{{nullptr, {shape.pixels()}}, table, tensors.output.tokens()});
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::SumColumns{tensors.output_gradient, tensors.parameters[0].gradient.data, pass.write});
  }
};

}  // namespace

Value Builder::parameter(std::string_view name, Shape shape, ParameterOptions options) {
  LayerDraft draft(*this, name, "parameter", {});
  draft.require_shape(shape);
  std::vector<std::size_t> axes = axes_of(shape);
  if (options.batch_axis) axes.insert(axes.begin(), 1);
  draft.parameter("", axes, Role::vector, [options](RandomKey key, std::span<float> values) {
    normal_values(options.stddev)(key, values);
    for (float& value : values) value += static_cast<float>(options.mean);
  });
  // An image is stored in PyTorch's order.
  return reshape(name, draft.finish(std::make_unique<ParameterLayer>(), shape.is_image() ? Shape{shape.size()} : shape),
                 shape);
}

ParameterId add_token_table(LayerDraft& draft, std::size_t vocabulary, std::size_t width) {
  return draft.weight_matrix({vocabulary, width}, normal_values(kTransformerStddev), draft.options().logit_multiple);
}

Embedding token_embedding(const Builder& net, std::string_view name, Value tokens, std::size_t vocabulary,
                          std::size_t width) {
  LayerDraft draft(net, name, fmt::format("embedding of {} tokens", vocabulary), {tokens});
  const ParameterId table = add_token_table(draft, vocabulary, width);
  return {draft.finish(std::make_unique<TokenEmbedding>(draft.options().trainable_tokens()),
                       Shape::sequence(tokens.shape.size(), width), {.has_token_rows = true}),
          table};
}

Value position_embedding(const Builder& net, std::string_view name, Value tokens, std::size_t positions,
                         std::size_t width) {
  LayerDraft draft(net, name, fmt::format("embedding of {} positions", positions), {tokens});
  draft.weight_matrix({positions, width}, normal_values(kTransformerStddev));
  return draft.finish(std::make_unique<PositionEmbedding>(), Shape::sequence(tokens.shape.size(), width));
}

void tie(const Embedding& embedding, LayerDraft& head) {
  head.borrow(embedding.table);
  dynamic_cast<TokenEmbedding&>(*head.graph().nodes[embedding.vectors.index].layer).tie();
}

}  // namespace lockstep
