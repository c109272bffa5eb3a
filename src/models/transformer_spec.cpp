#include "models/transformer_spec.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "core/error.hpp"
#include "core/range.hpp"

namespace lockstep {
namespace {

using Kind = TransformerKey::Kind;

// A path in a config.json has a slash between its levels.
constexpr auto kTransformerKeys = std::to_array<TransformerKey>({
    {"layers", Kind::count, "n_layer", "num_hidden_layers"},
    {"heads", Kind::count, "n_head", "num_attention_heads"},
    {"width", Kind::count, "n_embd", "hidden_size"},
    {"kv-heads", Kind::count, "", "num_key_value_heads"},
    {"head-width", Kind::count, "", "head_dim"},
    {"hidden", Kind::count, "n_inner", "intermediate_size"},
    {"positions", Kind::count, "n_positions", "max_position_embeddings"},
    {"vocabulary", Kind::count, "vocab_size", "vocab_size"},
    {"tied", Kind::flag, "tie_word_embeddings", "tie_word_embeddings"},
    {"embedding-dropout", Kind::rate, "embd_pdrop", ""},
    {"attention-dropout", Kind::rate, "attn_pdrop", "attention_dropout"},
    {"residual-dropout", Kind::rate, "resid_pdrop", ""},
    {"eps", Kind::real, "", "rms_norm_eps"},
    {"rope-theta", Kind::real, "", "rope_theta"},
    {"rope-factor", Kind::real, "", "rope_scaling/factor"},
    {"rope-low", Kind::real, "", "rope_scaling/low_freq_factor"},
    {"rope-high", Kind::real, "", "rope_scaling/high_freq_factor"},
    {"rope-positions", Kind::count, "", "rope_scaling/original_max_position_embeddings"},
});

void check_value(const TransformerKey& key, double value, std::string_view what) {
  const double maximum = key.name == "layers" ? 1000 : 1 << 24;
  const auto require = [&](bool holds, std::string_view rule) {
    if (!holds) refuse("{} has {}={}; it must be {}", what, key.name, value, rule);
  };
  if (key.kind == Kind::count)
    require(value >= 1 && value <= maximum && value == std::floor(value),
            fmt::format("a whole number from 1 to {}", maximum));
  if (key.kind == Kind::rate) require(value >= 0 && static_cast<float>(value) < 1, "at least 0 and below 1");
  if (key.kind == Kind::flag) require(value == 0 || value == 1, "0 or 1");
  if (key.kind == Kind::real) require(value >= 1e-30 && value <= 1e30, "from 1e-30 to 1e30");
}

}  // namespace

std::span<const TransformerKey> transformer_keys() { return kTransformerKeys; }

std::string TransformerSpec::text() const {
  std::vector<std::string> settings;
  for (const TransformerKey& key : kTransformerKeys) {
    if (has(key.name)) settings.push_back(fmt::format("{}={}", key.name, real(key.name)));
  }
  return fmt::format("{}{}{}", family_name(), settings.empty() ? "" : ":", fmt::join(settings, ","));
}

void TransformerSpec::set(std::string_view key, double value, std::string_view what) {
  std::vector<std::string_view> names{"dropout"};
  for (const TransformerKey& known : kTransformerKeys) {
    if (known.in_config(family_).empty()) continue;
    names.push_back(known.name);
    if (known.name != key && (key != "dropout" || known.kind != Kind::rate)) continue;
    check_value(known, value, what);
    given_[std::string(known.name)] = value;
  }
  parse_choice(key, names, fmt::format("a setting of {} in {}", family_name(), what));
}

// Saved models leave out what was not given, so no default may change.
double TransformerSpec::real(std::string_view key) const {
  if (has(key)) return given_.find(key)->second;
  const bool is_gpt2 = family_ == Family::gpt2;
  if (key == "layers" || key == "heads") return 12;
  if (key == "width") return 768;
  if (key == "kv-heads") return real("heads");
  if (key == "head-width") return std::floor(real("width") / real("heads"));
  if (key == "hidden") return static_cast<double>(is_gpt2 ? 4 * count("width") : round_up(8 * count("width") / 3, 64));
  if (key == "positions") return 1024;
  if (key == "tied") return is_gpt2 ? 1 : 0;
  if (key == "eps") return 1e-6;
  if (key == "rope-theta") return 10'000;
  return 0;
}

TransformerSpec TransformerSpec::over(const TransformerSpec& base) const {
  if (base.family_ != family_)
    refuse("--model is {}, and the weights are those of {}", family_name(), base.family_name());
  TransformerSpec merged = *this;
  merged.given_.insert(base.given_.begin(), base.given_.end());
  return merged;
}

void TransformerSpec::check() const {
  const auto require = [&](bool holds, std::string_view rule) {
    if (!holds) refuse("the model {} cannot be built: {}", text(), rule);
  };
  require(has("head-width") || count("width") % count("heads") == 0, "its width must be a multiple of its heads");
  if (family_ == Family::gpt2) return;
  require(has("layers") && has("heads") && has("width"),
          "give layers, heads and width, as in llama:layers=4,heads=4,width=128");
  require(count("heads") % count("kv-heads") == 0, "its heads must be a multiple of its kv-heads");
  require(count("head-width") % 2 == 0, "rotary positions need an even width for each head");
  const int scalings =
      int{has("rope-factor")} + int{has("rope-low")} + int{has("rope-high")} + int{has("rope-positions")};
  require(scalings == 0 || (scalings == 4 && real("rope-low") < real("rope-high")),
          "Llama 3's scaling needs rope-factor, rope-positions, and a rope-low below rope-high");
}

std::string TransformerSpec::head() const {
  if (real("tied") == 0) return "lm_head";
  return family_ == Family::gpt2 ? "transformer.wte" : "model.embed_tokens";
}

std::optional<TransformerSpec> parse_transformer(std::string_view text) {
  const std::size_t colon = text.find(':');
  const std::string family = lower_case(trim(text.substr(0, colon)));
  if (family != "gpt2" && family != "llama") return {};
  TransformerSpec spec(family == "gpt2" ? Family::gpt2 : Family::llama);
  for (const std::string_view setting : split(colon == text.npos ? "" : text.substr(colon + 1), ',')) {
    if (setting.empty()) continue;
    const std::vector<std::string_view> sides = split(setting, '=');
    if (sides.size() != 2)
      refuse("--model has '{}'; {} takes settings such as layers=4,heads=4,width=128", setting, family);
    spec.set(lower_case(sides[0]), parse_real(sides[1], fmt::format("{} in --model", sides[0])));
  }
  return spec;
}

}  // namespace lockstep
