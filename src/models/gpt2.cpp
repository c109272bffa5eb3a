#include <fmt/format.h>

#include <cmath>

#include "models/models.hpp"

namespace lockstep {
namespace {

// What transformers calls Conv1D.
LinearShape conv1d(std::size_t outputs) { return {outputs, /*has_bias=*/true, /*is_transposed=*/true}; }

// Each layer adds to the residual stream twice, so these start smaller.
Value project(Builder net, Value x, const TransformerSpec& spec) {
  LinearShape shape = conv1d(spec.count("width"));
  shape.stddev /= std::sqrt(2 * spec.real("layers"));
  return net.dropout("dropout", net.linear("c_proj", x, shape), spec.real("residual-dropout"));
}

Value gpt2_attention(Builder net, Value x, const TransformerSpec& spec) {
  const op::Heads heads{spec.count("heads"), spec.count("heads"), spec.count("head-width")};
  x = net.linear("c_attn", x, conv1d(3 * spec.count("width")));
  return project(net, net.attention("heads", {x}, heads, spec.real("attention-dropout")), spec);
}

Value gpt2_mlp(Builder net, Value x, const TransformerSpec& spec) {
  x = net.linear("c_fc", x, conv1d(spec.count("hidden")));
  return project(net, net.activation("act", x, Activation::gelu_tanh), spec);
}

Value gpt2_block(Builder net, Value x, const TransformerSpec& spec) {
  x = net.add("add_1", x, gpt2_attention(net.scope("attn"), net.layer_norm("ln_1", x), spec));
  return net.add("add_2", x, gpt2_mlp(net.scope("mlp"), net.layer_norm("ln_2", x), spec));
}

}  // namespace

Value gpt2(Builder net, const TransformerSpec& spec) {
  Builder body = net.scope("transformer");
  const Embedding tokens = body.token_embedding("wte", spec.count("vocabulary"), spec.count("width"));
  Value x =
      body.add("add", tokens.vectors, body.position_embedding("wpe", spec.count("positions"), spec.count("width")));
  x = body.dropout("drop", x, spec.real("embedding-dropout"));
  for (std::size_t layer = 0; layer < spec.count("layers"); ++layer)
    x = gpt2_block(body.scope(fmt::format("h.{}", layer)), x, spec);
  return net.next_token_head("lm_head", body.layer_norm("ln_f", x), tokens, spec.real("tied") != 0);
}

}  // namespace lockstep
