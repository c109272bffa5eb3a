// transformers' ViTForImageClassification. It uses only the public builder, as a program's own model would.

#include <string>

#include "lockstep/builder.hpp"
#include "models/transformer_spec.hpp"

namespace lockstep {
namespace {

constexpr double kVitStddev = 0.02;

struct VitConfig {
  explicit VitConfig(const TransformerSpec& given) : spec(given) {
    spec.require(width % attention.heads == 0, "its width must be a multiple of its heads");
  }

  const TransformerSpec& spec;
  std::size_t layers = spec.count("layers");
  std::size_t width = spec.count("width");
  std::size_t hidden = spec.count("hidden");
  std::size_t patch = spec.count("patch");
  float epsilon = static_cast<float>(spec.real("eps"));
  double dropout = spec.real("hidden-dropout");
  AttentionOptions attention{.heads = spec.count("heads"), .dropout = spec.real("attention-dropout")};
  LinearOptions projection{.bias = spec.real("qkv-bias") != 0, .stddev = kVitStddev};
  LinearOptions dense{.stddev = kVitStddev};
};

/// A token for each patch, behind the class token.
Value vit_embeddings(Builder net, Value image, const VitConfig& config) {
  const ParameterOptions learnt{.stddev = kVitStddev, .batch_axis = true};
  Value x = net.conv("patch_embeddings.projection", image, config.width,
                     {.size = config.patch, .stride = config.patch, .stddev = kVitStddev});
  x = net.transpose("patches", net.reshape("patches", x, Shape::sequence(config.width, x.shape.pixels())));
  x = net.concat("tokens", {net.parameter("cls_token", Shape::sequence(1, config.width), learnt), x}, Axis::tokens);
  x = net.add("add", x, net.parameter("position_embeddings", x.shape, learnt));
  return net.dropout("dropout", x, config.dropout);
}

Value vit_output(Builder net, Value x, const VitConfig& config) {
  return net.dropout("output.dropout", net.linear("output.dense", x, config.width, config.dense), config.dropout);
}

Value vit_attention(Builder net, Value x, const VitConfig& config) {
  const Value query = net.linear("attention.query", x, config.width, config.projection);
  const Value key = net.linear("attention.key", x, config.width, config.projection);
  const Value value = net.linear("attention.value", x, config.width, config.projection);
  return vit_output(net, net.attention("attention", query, key, value, config.attention), config);
}

Value vit_mlp(Builder net, Value x, const VitConfig& config) {
  x = net.linear("intermediate.dense", x, config.hidden, config.dense);
  return vit_output(net, net.activation("intermediate.act", x, Activation::gelu), config);
}

Value vit_block(Builder net, Value x, const VitConfig& config) {
  x = net.add("add_1", x,
              vit_attention(net.scope("attention"), net.layer_norm("layernorm_before", x, config.epsilon), config));
  return net.add("add_2", x, vit_mlp(net, net.layer_norm("layernorm_after", x, config.epsilon), config));
}

Value build_vit(Builder net, const TransformerSpec& spec, std::size_t classes) {
  const VitConfig config(spec);
  Builder body = net.scope("vit");
  Value x = vit_embeddings(body.scope("embeddings"), net.input(), config);
  for (std::size_t layer = 0; layer < config.layers; ++layer)
    x = vit_block(body.block().scope("encoder.layer." + std::to_string(layer)), x, config);
  x = body.flatten("class_token", body.slice("class_token", x, Axis::tokens, 0, 1));
  return net.linear("classifier", body.layer_norm("layernorm", x, config.epsilon), classes, config.dense);
}

}  // namespace

Architecture vit_architecture() {
  using enum Setting::Kind;
  const std::vector<Setting> settings{
      {"layers", count, "num_hidden_layers", 12},
      {"heads", count, "num_attention_heads", 12},
      {"width", count, "hidden_size", 768},
      {"hidden", count, "intermediate_size", {}, [](const TransformerSpec& spec) { return 4 * spec.real("width"); }},
      {"patch", count, "patch_size", 16},
      {"qkv-bias", flag, "qkv_bias", 1},
      {"eps", real, "layer_norm_eps", 1e-12},
      {"hidden-dropout", rate, "hidden_dropout_prob", 0},
      {"attention-dropout", rate, "attention_probs_dropout_prob", 0},
  };
  return {.name = "vit",
          .hub_class = "ViTForImageClassification",
          .settings = settings,
          .hub_defaults = R"({"intermediate_size": 3072})",
          .hub_constants = R"({"hidden_act": ["gelu"], "head_dim": [], "is_causal": [false]})",
          .renamings = {{"vit.encoder.layer.", "vit.layers."},
                        {"attention.query", "q_proj"},
                        {"attention.key", "k_proj"},
                        {"attention.value", "v_proj"},
                        {"attention.output.dense", "attention.o_proj"},
                        {"intermediate.dense", "mlp.fc1"},
                        {"output.dense", "mlp.fc2"}},
          .build_image_classifier = build_vit};
}

}  // namespace lockstep
