// Tables with a vector for each token, or for each position.

#include <fmt/format.h>

#include "nn/builder.hpp"
#include "nn/initializers.hpp"

namespace lockstep {
namespace {

class EmbeddingLayer final : public Layer {
 public:
  enum class Of { tokens, positions };

  explicit EmbeddingLayer(Of of) : of_(of) {}

  /// A head then writes the table's gradient first, and this layer adds to it.
  void tie() { is_tied_ = true; }

  void forward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::Embed{lookup(pass, tensors), tensors.parameters[0].weight, tensors.output.tokens()});
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::EmbeddingGradient{lookup(pass, tensors), tensors.output_gradient.tokens(),
                                           tensors.parameters[0].gradient, is_tied_ ? Write::add : pass.write});
  }

 private:
  op::Lookup lookup(const Pass& pass, const Tensors& tensors) const {
    return {of_ == Of::tokens ? tensors.inputs[0].ids : nullptr, pass.sequences(tensors.output)};
  }

  Of of_;
  bool is_tied_ = false;
};

}  // namespace

Embedding Builder::token_embedding(std::string_view name, Value tokens, std::size_t vocabulary, std::size_t width) {
  Draft draft(*this, name, fmt::format("embedding of {} tokens", vocabulary));
  const ParameterId table = draft.weight_matrix({vocabulary, width}, normal_values(LinearShape().stddev));
  return {draft.finish(std::make_unique<EmbeddingLayer>(EmbeddingLayer::Of::tokens), {tokens},
                       {width, tokens.shape.size()}),
          table};
}

Value Builder::position_embedding(std::string_view name, Value tokens, std::size_t positions, std::size_t width) {
  Draft draft(*this, name, fmt::format("embedding of {} positions", positions));
  draft.weight_matrix({positions, width}, normal_values(LinearShape().stddev));
  return draft.finish(std::make_unique<EmbeddingLayer>(EmbeddingLayer::Of::positions), {tokens},
                      {width, tokens.shape.size()});
}

void Builder::tie(const Embedding& embedding, Draft& head) {
  head.borrow(embedding.table);
  dynamic_cast<EmbeddingLayer&>(*graph_->nodes[embedding.vectors.index].layer).tie();
}

}  // namespace lockstep
