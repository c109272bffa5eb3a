#include "models/transformer_spec.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/error.hpp"

namespace lockstep {
namespace {

using Kind = Setting::Kind;

void check_value(const Setting& key, double value, std::string_view what) {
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

std::string TransformerSpec::text() const {
  std::vector<std::string> settings;
  for (const Setting& key : architecture_->settings) {
    if (has(key.name)) settings.push_back(fmt::format("{}={}", key.name, real(key.name)));
  }
  return fmt::format("{}{}{}", architecture_->name, settings.empty() ? "" : ":", fmt::join(settings, ","));
}

void TransformerSpec::set(std::string_view key, double value, std::string_view what) {
  std::vector<std::string_view> names{"dropout"};
  for (const Setting& known : architecture_->settings) {
    names.push_back(known.name);
    if (known.name != key && (key != "dropout" || known.kind != Kind::rate)) continue;
    check_value(known, value, what);
    given_[std::string(known.name)] = value;
  }
  parse_choice(key, names, fmt::format("a setting of {} in {}", architecture_->name, what));
}

double TransformerSpec::real(std::string_view key) const {
  if (has(key)) return given_.find(key)->second;
  const auto setting = std::ranges::find(architecture_->settings, key, &Setting::name);
  if (setting == architecture_->settings.end()) return 0;
  return setting->derive_default != nullptr ? setting->derive_default(*this) : setting->default_value.value_or(0);
}

TransformerSpec TransformerSpec::over(const TransformerSpec& base) const {
  if (base.architecture_ != architecture_)
    refuse("--model is {}, and the weights are those of {}", architecture_->name, base.architecture_->name);
  TransformerSpec merged = *this;
  merged.given_.insert(base.given_.begin(), base.given_.end());
  return merged;
}

std::string TransformerSpec::difference_from(const TransformerSpec& other) const {
  if (other.architecture_ != architecture_) return std::string(architecture_->name);
  for (const Setting& setting : architecture_->settings) {
    if (setting.kind == Kind::rate || setting.name == "positions" || real(setting.name) == other.real(setting.name))
      continue;
    return fmt::format("{}={}", setting.name, real(setting.name));
  }
  return "";
}

void TransformerSpec::require(bool holds, std::string_view rule) const {
  if (!holds) refuse("the model {} cannot be built: {}", text(), rule);
}

std::string TransformerSpec::head() const {
  if (!architecture_->is_language_model()) return "classifier";
  return std::string(real("tied") == 0 ? "lm_head" : architecture_->embedding);
}

std::optional<TransformerSpec> parse_transformer(std::string_view text) {
  const std::size_t colon = text.find(':');
  const std::string family = lower_case(trim(text.substr(0, colon)));
  const Architecture* const architecture = find_architecture(family);
  if (architecture == nullptr) return {};
  TransformerSpec spec(*architecture);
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
