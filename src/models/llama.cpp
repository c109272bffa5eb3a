// transformers' LlamaForCausalLM, and its relatives: Qwen2, Qwen3 and Mistral.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/range.hpp"
#include "models/transformer_spec.hpp"
#include "nn/built_in_layers.hpp"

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

const TransformerSpec& checked(const TransformerSpec& spec) {
  spec.require(
      spec.has("layers") && spec.has("heads") && spec.has("width"),
      fmt::format("give layers, heads and width, as in {}:layers=4,heads=4,width=128", spec.architecture().name));
  spec.require(spec.has("head-width") || spec.count("width") % spec.count("heads") == 0,
               "its width must be a multiple of its heads");
  spec.require(spec.count("heads") % spec.count("kv-heads") == 0, "its heads must be a multiple of its kv-heads");
  spec.require(spec.count("head-width") % 2 == 0, "rotary positions need an even width for each head");
  const int scalings = int{spec.has("rope-factor")} + int{spec.has("rope-low")} + int{spec.has("rope-high")} +
                       int{spec.has("rope-positions")};
  spec.require(scalings == 0 || (scalings == 4 && spec.real("rope-low") < spec.real("rope-high")),
               "Llama 3's scaling needs rope-factor, rope-positions, and a rope-low below rope-high");
  return spec;
}

struct LlamaConfig {
  explicit LlamaConfig(const TransformerSpec& given) : spec(checked(given)) {}

  const TransformerSpec& spec;
  std::size_t layers = spec.count("layers");
  std::size_t heads = spec.count("heads");
  std::size_t kv_heads = spec.count("kv-heads");
  std::size_t head_width = spec.count("head-width");
  std::size_t width = spec.count("width");
  std::size_t hidden = spec.count("hidden");
  std::size_t vocabulary = spec.count("vocabulary");
  bool is_tied = spec.real("tied") != 0;
  float epsilon = static_cast<float>(spec.real("eps"));
  std::vector<float> frequencies = rotary_frequencies(spec);
  AttentionOptions attention{heads, /*causal=*/true, spec.real("attention-dropout"), spec.count("window")};
  LinearOptions dense{.bias = false, .stddev = kTransformerStddev};
  LinearOptions projection{.bias = spec.architecture().name == "qwen2", .stddev = kTransformerStddev};
  bool has_head_norms = spec.architecture().name == "qwen3";
};

/// The queries or the keys, whose layers' names start with `letter`.
Value rotated(Builder net, Value x, char letter, std::size_t heads, const LlamaConfig& config) {
  x = net.linear(fmt::format("{}_proj", letter), x, heads * config.head_width, config.projection);
  if (config.has_head_norms) x = net.rms_norm(fmt::format("{}_norm", letter), x, config.epsilon, config.head_width);
  return rotary(net, fmt::format("{}_rotary", letter), x, config.frequencies);
}

Value llama_attention(Builder net, Value x, const LlamaConfig& config) {
  const Value query = rotated(net, x, 'q', config.heads, config);
  const Value key = rotated(net, x, 'k', config.kv_heads, config);
  const Value value = net.linear("v_proj", x, config.kv_heads * config.head_width, config.projection);
  return net.linear("o_proj", net.attention("heads", query, key, value, config.attention), config.width, config.dense);
}

Value swiglu(Builder net, Value x, const LlamaConfig& config) {
  const Value gate =
      net.activation("act_fn", net.linear("gate_proj", x, config.hidden, config.dense), Activation::silu);
  const Value up = net.linear("up_proj", x, config.hidden, config.dense);
  return net.linear("down_proj", net.multiply("gated", gate, up), config.width, config.dense);
}

Value llama_block(Builder net, Value x, const LlamaConfig& config) {
  const float epsilon = config.epsilon;
  x = net.add("add_1", x, llama_attention(net.scope("self_attn"), net.rms_norm("input_layernorm", x, epsilon), config));
  return net.add("add_2", x, swiglu(net.scope("mlp"), net.rms_norm("post_attention_layernorm", x, epsilon), config));
}

void build_llama(const Builder& net, Value tokens, const TransformerSpec& spec) {
  const LlamaConfig config(spec);
  Builder body = net.scope("model");
  const Embedding embedding = token_embedding(body, "embed_tokens", tokens, config.vocabulary, config.width);
  Value x = embedding.vectors;
  for (std::size_t layer = 0; layer < config.layers; ++layer)
    x = llama_block(body.block().scope(fmt::format("layers.{}", layer)), x, config);
  next_token_head(net, "lm_head", body.rms_norm("norm", x, config.epsilon), embedding, config.is_tied);
}

double default_head_width(const TransformerSpec& spec) { return std::floor(spec.real("width") / spec.real("heads")); }

double default_hidden(const TransformerSpec& spec) {
  return static_cast<double>(round_up(8 * spec.count("width") / 3, 64));
}

/// `hub_constants` are those beyond the ones that all four share.
Architecture relative_of_llama(std::string_view name, std::string_view hub_class, std::string_view hub_defaults,
                               std::string_view hub_constants, std::optional<Setting> own_setting = {}) {
  using enum Setting::Kind;
  std::vector<Setting> settings{
      {"layers", count, "num_hidden_layers"},
      {"heads", count, "num_attention_heads"},
      {"width", count, "hidden_size"},
      {"kv-heads", count, "num_key_value_heads", {}, [](const TransformerSpec& spec) { return spec.real("heads"); }},
      {"head-width", count, "head_dim", {}, default_head_width},
      {"hidden", count, "intermediate_size", {}, default_hidden},
      {"positions", count, "max_position_embeddings", 1024},
      {"vocabulary", count, "vocab_size"},
      {"tied", flag, "tie_word_embeddings", 0},
      {"attention-dropout", rate, "attention_dropout", 0},
      {"eps", real, "rms_norm_eps", 1e-6},
      {"rope-theta", real, "rope_theta", 10'000},
      {"rope-factor", real, "rope_scaling/factor"},
      {"rope-low", real, "rope_scaling/low_freq_factor"},
      {"rope-high", real, "rope_scaling/high_freq_factor"},
      {"rope-positions", count, "rope_scaling/original_max_position_embeddings"},
  };
  if (own_setting) settings.push_back(*own_setting);
  constexpr std::string_view kSharedConstants = R"(
      "hidden_act": ["silu", "swish"], "attention_bias": [false], "mlp_bias": [false], "rope_interleaved": [false],
      "partial_rotary_factor": [1], "rope_scaling/partial_rotary_factor": [1], "layer_types": ["full_attention"],
      "rope_scaling/type": ["default", "llama3"], "rope_scaling/rope_type": ["default", "llama3"])";
  return {.name = name,
          .hub_class = hub_class,
          .embedding = "model.embed_tokens",
          .settings = std::move(settings),
          .hub_defaults = hub_defaults,
          .hub_constants = fmt::format("{{{}{}{}}}", kSharedConstants, hub_constants.empty() ? "" : ",", hub_constants),
          .build_language_model = build_llama};
}

}  // namespace

// Qwen's sliding_window counts only with use_sliding_window.
std::vector<Architecture> llama_architectures() {
  return {
      relative_of_llama("llama", "LlamaForCausalLM", R"({"max_position_embeddings": 2048, "vocab_size": 32000})",
                        R"("sliding_window": [])"),
      relative_of_llama("qwen2", "Qwen2ForCausalLM",
                        R"({"max_position_embeddings": 32768, "vocab_size": 151936, "num_key_value_heads": 32})",
                        R"("use_sliding_window": [false])"),
      relative_of_llama("qwen3", "Qwen3ForCausalLM",
                        R"({"max_position_embeddings": 32768, "vocab_size": 151936, "num_key_value_heads": 32,
                            "head_dim": 128})",
                        R"("use_sliding_window": [false])"),
      relative_of_llama("mistral", "MistralForCausalLM",
                        R"({"max_position_embeddings": 131072, "vocab_size": 32000, "num_key_value_heads": 8,
                            "sliding_window": 4096, "bos_token_id": 1, "eos_token_id": 2})",
                        "", Setting{"window", Setting::Kind::count, "sliding_window"}),
  };
}

}  // namespace lockstep
