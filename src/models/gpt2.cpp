// transformers' GPT2LMHeadModel.

#include <fmt/format.h>

#include <cmath>

#include "models/transformer_spec.hpp"
#include "nn/built_in_layers.hpp"

namespace lockstep {
namespace {

struct Gpt2Config {
  explicit Gpt2Config(const TransformerSpec& given) : spec(given) {
    spec.require(width % heads == 0, "its width must be a multiple of its heads");
  }

  const TransformerSpec& spec;
  std::size_t layers = spec.count("layers");
  std::size_t heads = spec.count("heads");
  std::size_t width = spec.count("width");
  std::size_t hidden = spec.count("hidden");
  std::size_t positions = spec.count("positions");
  std::size_t vocabulary = spec.count("vocabulary");
  bool is_tied = spec.real("tied") != 0;
  double embedding_dropout = spec.real("embedding-dropout");
  double attention_dropout = spec.real("attention-dropout");
  double residual_dropout = spec.real("residual-dropout");
};

// What transformers calls Conv1D.
Value conv1d(const Builder& net, std::string_view name, Value x, std::size_t features,
             double stddev = kTransformerStddev) {
  return transposed_linear(net, name, x, features, {.stddev = stddev});
}

// Each layer adds to the residual stream twice, so these start smaller.
Value project(Builder net, Value x, const Gpt2Config& config) {
  const double stddev = kTransformerStddev / std::sqrt(2 * static_cast<double>(config.layers));
  return net.dropout("dropout", conv1d(net, "c_proj", x, config.width, stddev), config.residual_dropout);
}

Value gpt2_attention(Builder net, Value x, const Gpt2Config& config) {
  x = conv1d(net, "c_attn", x, 3 * config.width);
  x = net.attention("heads", x, {.heads = config.heads, .causal = true, .dropout = config.attention_dropout});
  return project(net, x, config);
}

Value gpt2_mlp(Builder net, Value x, const Gpt2Config& config) {
  return project(net, net.activation("act", conv1d(net, "c_fc", x, config.hidden), Activation::gelu_tanh), config);
}

Value gpt2_block(Builder net, Value x, const Gpt2Config& config) {
  x = net.add("add_1", x, gpt2_attention(net.scope("attn"), net.layer_norm("ln_1", x), config));
  return net.add("add_2", x, gpt2_mlp(net.scope("mlp"), net.layer_norm("ln_2", x), config));
}

void build_gpt2(const Builder& net, Value tokens, const TransformerSpec& spec) {
  const Gpt2Config config(spec);
  Builder body = net.scope("transformer");
  const Embedding embedding = token_embedding(body, "wte", tokens, config.vocabulary, config.width);
  Value x = body.add("add", embedding.vectors, position_embedding(body, "wpe", tokens, config.positions, config.width));
  x = body.dropout("drop", x, config.embedding_dropout);
  for (std::size_t layer = 0; layer < config.layers; ++layer)
    x = gpt2_block(body.block().scope(fmt::format("h.{}", layer)), x, config);
  next_token_head(net, "lm_head", body.layer_norm("ln_f", x), embedding, config.is_tied);
}

}  // namespace

Architecture gpt2_architecture() {
  using enum Setting::Kind;
  const std::vector<Setting> settings{
      {"layers", count, "n_layer", 12, nullptr, "num_hidden_layers"},
      {"heads", count, "n_head", 12, nullptr, "num_attention_heads"},
      {"width", count, "n_embd", 768, nullptr, "hidden_size"},
      {"hidden", count, "n_inner", {}, [](const TransformerSpec& spec) { return 4 * spec.real("width"); }},
      {"positions", count, "n_positions", 1024, nullptr, "max_position_embeddings"},
      {"vocabulary", count, "vocab_size"},
      {"tied", flag, "tie_word_embeddings", 1},
      {"embedding-dropout", rate, "embd_pdrop", 0},
      {"attention-dropout", rate, "attn_pdrop", 0},
      {"residual-dropout", rate, "resid_pdrop", 0},
  };
  return {.name = "gpt2",
          .hub_class = "GPT2LMHeadModel",
          .embedding = "transformer.wte",
          .settings = settings,
          .hub_defaults = R"({"embd_pdrop": 0.1, "attn_pdrop": 0.1, "resid_pdrop": 0.1, "vocab_size": 50257,
                          "eos_token_id": 50256})",
          .hub_constants = R"({"activation_function": ["gelu_new", "gelu_pytorch_tanh", "gelu_fast"],
                           "layer_norm_epsilon": [1e-5], "scale_attn_weights": [true],
                           "scale_attn_by_inverse_layer_idx": [false], "add_cross_attention": [false],
                           "sliding_window": []})",
          .build_language_model = build_gpt2};
}

}  // namespace lockstep
