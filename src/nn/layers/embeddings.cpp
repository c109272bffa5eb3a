// The two ends of a language model: tables from tokens to vectors, and from vectors back to tokens.

#include <fmt/format.h>

#include <algorithm>

#include "nn/builder.hpp"
#include "nn/layers/normal.hpp"

namespace lockstep {
namespace {

/// A layer with a row of weights for each token, or position.
class TableLayer : public Layer {
 public:
  TableLayer(Range table, std::size_t width) : table_(table), width_(width) {}

  void initialize(RandomKey key, std::span<float> weights) const override {
    draw_normal(LinearShape().stddev, key, slice(weights, table_));
  }

 protected:
  template <class T>
  MatrixView<T> table(T* flat) const {
    return {flat + table_.begin, table_.size() / width_, width_};
  }

 private:
  Range table_;
  std::size_t width_;
};

class EmbeddingLayer final : public TableLayer {
 public:
  enum class Of { tokens, positions };

  EmbeddingLayer(Range table, std::size_t width, Of of) : TableLayer(table, width), of_(of) {}

  /// A head then writes the table's gradient first, and this layer adds to it.
  void tie() { is_tied_ = true; }

  void forward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::Embed{lookup(pass, tensors), table(pass.weights), tensors.output.tokens()});
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::EmbeddingGradient{lookup(pass, tensors), tensors.output_gradient.tokens(),
                                           table(pass.gradients), is_tied_ ? Write::add : pass.write});
  }

 private:
  op::Lookup lookup(const Pass& pass, const Tensors& tensors) const {
    return {of_ == Of::tokens ? pass.tokens.ids : nullptr, pass.tokens.sequences(tensors.output)};
  }

  Of of_;
  bool is_tied_ = false;
};

class LogitsLayer final : public TableLayer {
 public:
  using TableLayer::TableLayer;

  void forward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(
        op::Dense{tensors.input().tokens(), {table(pass.weights)}, Fused::nothing, tensors.output.tokens()});
  }

  void backward(const Pass& /*pass*/, const Tensors& /*tensors*/) const override {
    throw std::logic_error("a model that generates does not learn");
  }
};

/// Logits exist only for a chunk of tokens. So that they are computed once, forward already takes the gradients, which
/// are those of the sum of the tokens' losses.
class NextTokenLoss final : public TableLayer {
 public:
  NextTokenLoss(Range table, std::size_t width, std::size_t chunk_tokens)
      : TableLayer(table, width), chunk_tokens_(chunk_tokens) {}

  void forward(const Pass& pass, const Tensors& tensors) const override {
    const ConstMatrix all = tensors.input().tokens();
    const op::DenseView<const float> layer{table(pass.weights)};
    const Preferences preferences = pass.backend.preferences();
    const std::size_t columns = round_up(layer.weight.rows, preferences.logit_multiple);
    const std::size_t fitting = chunk_tokens_ * preferences.chunk_factor * layer.weight.rows / columns;
    // Without tokens there is still a chunk, which writes its zeros.
    const std::size_t chunks = std::max<std::size_t>(ceil_div(all.rows, fitting), 1);
    for (std::size_t index = 0; index < chunks; ++index) {
      const Range chunk = part_of({0, all.rows}, index, chunks);
      const ConstMatrix input = all.part(chunk);
      const Matrix logits{tensors.scratch, chunk.size(), columns, preferences.activations};
      pass.backend.run(op::Dense{input, layer, Fused::nothing, logits});
      pass.backend.run(op::ComputeLoss{Loss::ce,
                                       logits,
                                       {pass.tokens.next + chunk.begin},
                                       tensors.output.data + chunk.begin,
                                       pass.training() ? logits : Matrix(),
                                       pass.tokens.smoothing,
                                       columns - layer.weight.rows});
      if (!pass.training()) continue;
      if (tensors.learns)
        pass.backend.run(
            op::DenseParameterGradients{input, logits, {table(pass.gradients)}, index == 0 ? pass.write : Write::add});
      if (tensors.input_gradient().data != nullptr)
        pass.backend.run(op::DenseInputGradient{input, Fused::nothing, layer, logits, saved(tensors).part(chunk)});
    }
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    if (tensors.input_gradient().data != nullptr)
      pass.backend.run(op::Add{saved(tensors), {}, Fused::nothing, tensors.input_gradient().tokens()});
  }

 private:
  static Matrix saved(const Tensors& tensors) {
    return Tensor(tensors.saved, tensors.output.rows, tensors.input().shape, tensors.input().storage).tokens();
  }

  std::size_t chunk_tokens_;
};

}  // namespace

Embedding Builder::token_embedding(std::string_view name, std::size_t vocabulary, std::size_t width) {
  Draft draft(*this, name, fmt::format("embedding of {} tokens", vocabulary));
  const Range table = draft.parameter("weight", {vocabulary, width}, Role::matrix);
  return {draft.finish(std::make_unique<EmbeddingLayer>(table, width, EmbeddingLayer::Of::tokens), {input()},
                       {width, graph_->input.size()}),
          graph_->parameters.back()};
}

Value Builder::position_embedding(std::string_view name, std::size_t positions, std::size_t width) {
  Draft draft(*this, name, fmt::format("embedding of {} positions", positions));
  const Range table = draft.parameter("weight", {positions, width}, Role::matrix);
  return draft.finish(std::make_unique<EmbeddingLayer>(table, width, EmbeddingLayer::Of::positions), {input()},
                      {width, graph_->input.size()});
}

Value Builder::next_token_head(std::string_view name, Value x, const Embedding& embedding, bool tied) {
  // Each chunk reads all the weights, so it should be long.
  constexpr std::size_t kMaxChunkTokens = 512;
  constexpr std::size_t kMaxLogits = std::size_t{16} << 20;
  Draft draft(*this, name, tied ? "tied head" : "head");
  const Range table =
      tied ? draft.share(embedding.table) : draft.parameter("weight", embedding.table.shape, Role::matrix);
  if (tied) dynamic_cast<EmbeddingLayer&>(*graph_->nodes[embedding.vectors.id - 1].layer).tie();
  const std::size_t vocabulary = embedding.table.shape.front();
  const std::size_t tokens = x.shape.height;
  if (options_->generates)
    return draft.finish(std::make_unique<LogitsLayer>(table, x.shape.channels), {x}, {vocabulary, tokens});
  const std::size_t chunk_tokens = std::clamp<std::size_t>(kMaxLogits / vocabulary, 1, kMaxChunkTokens);
  return draft.finish(std::make_unique<NextTokenLoss>(table, x.shape.channels, chunk_tokens), {x}, {1, tokens},
                      {.saved_floats = x.shape.size(),
                       .scratch_floats = chunk_tokens * vocabulary,
                       .multiply_adds = table.size() * tokens});
}

}  // namespace lockstep
