#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "models/models.hpp"

namespace lockstep {
namespace {

// Llama 3 slows the long waves down by a factor, keeps the short ones, and blends those between.
double scaled(double frequency, const TransformerSpec& spec) {
  if (!spec.has("rope-factor")) return frequency;
  const double waves = spec.real("rope-positions") * frequency / (2 * std::numbers::pi);
  const double kept =
      std::clamp((waves - spec.real("rope-low")) / (spec.real("rope-high") - spec.real("rope-low")), 0.0, 1.0);
  return frequency * (kept + (1 - kept) / spec.real("rope-factor"));
}

std::vector<float> rotary_frequencies(const TransformerSpec& spec) {
  std::vector<float> frequencies;
  for (std::size_t i = 0; i < spec.count("head-width"); i += 2) {
    frequencies.push_back(static_cast<float>(
        scaled(std::pow(spec.real("rope-theta"), -static_cast<double>(i) / spec.real("head-width")), spec)));
  }
  return frequencies;
}

Value llama_attention(Builder net, Value x, const TransformerSpec& spec) {
  const op::Heads heads{spec.count("heads"), spec.count("kv-heads"), spec.count("head-width")};
  const Value query =
      net.rotary("q_rotary", net.linear("q_proj", x, {heads.count * heads.width}), rotary_frequencies(spec));
  const Value key =
      net.rotary("k_rotary", net.linear("k_proj", x, {heads.kv_count * heads.width}), rotary_frequencies(spec));
  const Value value = net.linear("v_proj", x, {heads.kv_count * heads.width});
  return net.linear("o_proj", net.attention("heads", {query, key, value}, heads, spec.real("attention-dropout")),
                    {spec.count("width")});
}

Value swiglu(Builder net, Value x, const TransformerSpec& spec) {
  const Value gate = net.activation("act_fn", net.linear("gate_proj", x, {spec.count("hidden")}), Activation::silu);
  const Value up = net.linear("up_proj", x, {spec.count("hidden")});
  return net.linear("down_proj", net.multiply("gated", gate, up), {spec.count("width")});
}

Value llama_block(Builder net, Value x, const TransformerSpec& spec, float epsilon) {
  x = net.add("add_1", x, llama_attention(net.scope("self_attn"), net.rms_norm("input_layernorm", x, epsilon), spec));
  return net.add("add_2", x, swiglu(net.scope("mlp"), net.rms_norm("post_attention_layernorm", x, epsilon), spec));
}

}  // namespace

Value llama(Builder net, const TransformerSpec& spec) {
  const auto epsilon = static_cast<float>(spec.real("eps"));
  Builder body = net.scope("model");
  const Embedding tokens = body.token_embedding("embed_tokens", spec.count("vocabulary"), spec.count("width"));
  Value x = tokens.vectors;
  for (std::size_t layer = 0; layer < spec.count("layers"); ++layer)
    x = llama_block(body.scope(fmt::format("layers.{}", layer)), x, spec, epsilon);
  return net.next_token_head("lm_head", body.rms_norm("norm", x, epsilon), tokens, spec.real("tied") != 0);
}

}  // namespace lockstep
