#include "nn/model_spec.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

// In the order of LayerKind. A dense layer is written as its width.
constexpr auto kLayerNames =
    std::to_array<std::string_view>({"relu", "gelu", "tanh", "sigmoid", "dropout", "layernorm"});
constexpr std::size_t kMostLayers = 10'000;
constexpr std::size_t kMostWidth = std::size_t{1} << 24;  // Up to here a float holds every class index.
constexpr double kDefaultDropoutRate = 0.5;

LayerSpec parse_dense(std::string_view text) {
  const std::size_t width = parse_count(text, "a layer's width in --model");
  if (width == 0 || width > kMostWidth) {
    refuse("--model has a layer of width {}; a width is from 1 to {}", text, format_count(kMostWidth));
  }
  return {LayerKind::dense, width};
}

LayerSpec parse_dropout(std::string_view rate_text) {
  const double rate = parse_real(rate_text, "the rate of dropout in --model");
  if (rate < 0 || static_cast<float>(rate) >= 1) {
    refuse("--model has dropout:{}; the rate is at least 0 and below 1, as in dropout:0.3", rate_text);
  }
  return {LayerKind::dropout, 0, rate};
}

[[noreturn]] void refuse_layer(std::string_view text, std::string_view name) {
  if (name.ends_with("softmax")) refuse("--model has {}: leave it out, since --loss ce works on logits", text);
  const std::string_view closest = closest_name(name, kLayerNames);
  refuse("--model has an unknown layer '{}'{}; a layer is a width such as 128, or one of {}", text,
         closest.empty() ? "" : fmt::format(" (did you mean {}?)", closest), fmt::join(kLayerNames, ", "));
}

LayerSpec parse_layer(std::string_view text) {
  if (text.starts_with('@')) return {.kind = LayerKind::custom, .name = std::string(text.substr(1))};
  if (std::isalpha(static_cast<unsigned char>(text.front())) == 0) return parse_dense(text);
  const std::size_t colon = text.find(':');
  const std::string name = lower_case(trim(text.substr(0, colon)));
  const auto* const found = std::ranges::find(kLayerNames, name);
  if (found == kLayerNames.end()) refuse_layer(text, name);
  const auto kind = static_cast<LayerKind>(found - kLayerNames.begin());
  if (colon == std::string_view::npos) return {kind, 0, kind == LayerKind::dropout ? kDefaultDropoutRate : 0};
  if (kind != LayerKind::dropout) refuse("--model has '{}', but {} takes no value", text, name);
  return parse_dropout(trim(text.substr(colon + 1)));
}

}  // namespace

std::string LayerSpec::text() const {
  if (kind == LayerKind::dense) return std::to_string(width);
  if (kind == LayerKind::custom) return fmt::format("@{}", name);
  if (kind == LayerKind::dropout) return fmt::format("dropout:{}", rate);
  return name_in(kLayerNames, kind);
}

std::size_t ModelSpec::outputs() const {
  const auto last_dense = std::ranges::find(layers.rbegin(), layers.rend(), LayerKind::dense, &LayerSpec::kind);
  return last_dense == layers.rend() ? 0 : last_dense->width;
}

std::string ModelSpec::text() const {
  std::vector<std::string> texts;
  for (const LayerSpec& layer : layers) texts.push_back(layer.text());
  return fmt::format("{}", fmt::join(texts, ","));
}

ModelSpec parse_model(std::string_view text) {
  const std::size_t commas = std::ranges::count(trim(text), ',');
  if (commas + (trim(text).ends_with(',') ? 0 : 1) > kMostLayers)
    refuse("--model has more than the limit of {} layers", format_count(kMostLayers));
  std::vector<std::string_view> pieces = split(text, ',');
  if (pieces.size() > 1 && pieces.back().empty()) pieces.pop_back();
  ModelSpec model;
  for (const std::string_view piece : pieces) {
    if (piece.empty()) refuse("--model '{}' has an empty layer; write it like 256,relu,10", text);
    model.layers.push_back(parse_layer(piece));
  }
  if (model.outputs() == 0) refuse("--model '{}' has no dense layer; end it with the number of outputs", text);
  return model;
}

ModelSpec default_model(std::size_t outputs) { return parse_model(fmt::format("128,relu,{}", outputs)); }

void check_fits_loss(const ModelSpec& model, Loss loss) {
  if (loss == Loss::mse || model.layers.back().kind != LayerKind::sigmoid) return;
  const ModelSpec without{{model.layers.begin(), model.layers.end() - 1}};
  refuse("--model ends in sigmoid, but the loss, {}, works on logits; use --model {}", name_in(kLossNames, loss),
         without.text());
}

}  // namespace lockstep
