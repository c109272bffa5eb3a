#include "models/model_spec.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

// In the order of LayerKind. The rest are written as an activation's name, a width, or @NAME.
constexpr auto kLayerNames = std::to_array<std::string_view>(
    {"dropout", "layernorm", "conv", "maxpool", "avgpool", "batchnorm", "flatten", "residual", "interact"});
constexpr auto kResnetDepths = std::to_array<std::size_t>({18, 34, 50});
constexpr std::size_t kMaxLayers = 10'000;
constexpr std::size_t kMaxNesting = 16;
constexpr std::size_t kMaxWidth = std::size_t{1} << 24;  // Up to here a float holds every class index.
constexpr std::size_t kMaxWindow = 1024;
constexpr double kDefaultDropoutRate = 0.5;

std::size_t parse_size(std::string_view text, std::string_view what, std::size_t maximum) {
  const std::size_t size = parse_count(text, fmt::format("a layer's {} in --model", what));
  if (size == 0 || size > maximum)
    refuse("--model has a layer of {0} {1}; a {0} is from 1 to {2}", what, text, format_count(maximum));
  return size;
}

double parse_rate(std::string_view text) {
  const double rate = parse_real(text, "the rate of dropout in --model");
  if (rate >= 0 && static_cast<float>(rate) < 1) return rate;
  refuse("--model has dropout:{}; the rate is at least 0 and below 1, as in dropout:0.3", text);
}

[[noreturn]] void refuse_layer(std::string_view text, std::string_view name) {
  if (name.ends_with("softmax")) refuse("--model has {}: leave it out, since --loss ce works on logits", text);
  if (name.starts_with("resnet"))
    refuse("--model has {}; resnet18, resnet34 and resnet50 are known, and each stands alone", text);
  std::vector<std::string_view> names(std::begin(kActivationNames), std::end(kActivationNames));
  names.insert(names.end(), kLayerNames.begin(), kLayerNames.end());
  names.emplace_back("auto");
  for (const Architecture& architecture : architectures()) names.push_back(architecture.name);
  const std::string_view closest = closest_name(name, names);
  refuse("--model has an unknown layer '{}'{}; a layer is a width such as 128, or one of {}", text,
         closest.empty() ? "" : fmt::format(" (did you mean {}?)", closest), fmt::join(names, ", "));
}

LayerSpec layer_named(std::string_view text, const std::string& name) {
  if (name == "auto") return {LayerKind::dense};
  if (const auto* const found = std::ranges::find(kActivationNames, name); found != std::end(kActivationNames)) {
    return {.kind = LayerKind::activation, .activation = static_cast<Activation>(found - std::begin(kActivationNames))};
  }
  const auto* const found = std::ranges::find(kLayerNames, name);
  if (found == kLayerNames.end()) refuse_layer(text, name);
  return {static_cast<LayerKind>(found - kLayerNames.begin())};
}

// A name, and its values after colons.
LayerSpec parse_named(std::string_view text) {
  const std::vector<std::string_view> parts = split(text, ':');
  const auto part_or = [&](std::size_t index, std::string_view default_value) {
    return index < parts.size() ? parts[index] : default_value;
  };
  LayerSpec layer = layer_named(text, lower_case(parts.front()));
  std::size_t max_values = 0;
  if (layer.kind == LayerKind::dropout) {
    max_values = 1;
    layer.rate = parts.size() > 1 ? parse_rate(parts[1]) : kDefaultDropoutRate;
  } else if (layer.kind == LayerKind::conv) {
    if (parts.size() == 1)
      refuse("--model has {} without its channels; write it like conv:32, or conv:32:5:2 with a size and a stride",
             text);
    max_values = 3;
    layer.width = parse_size(parts[1], "width", kMaxWidth);
    layer.size = parse_size(part_or(2, "3"), "size", kMaxWindow);
    layer.stride = parse_size(part_or(3, "1"), "stride", kMaxWindow);
  } else if (layer.kind == LayerKind::maxpool) {
    max_values = 1;
    layer.stride = layer.size = parse_size(part_or(1, "2"), "size", kMaxWindow);
  } else if (layer.kind == LayerKind::residual) {
    refuse("--model has '{}'; write it like residual(64,relu,64), with a comma after it", text);
  }
  if (parts.size() <= 1 + max_values) return layer;
  refuse("--model has '{}', but {} takes {}", text, parts.front(),
         max_values == 0 ? "no value" : "at most " + format_count(max_values, "value"));
}

/// Splits at the commas outside brackets.
std::vector<std::string_view> split_layers(std::string_view text) {
  std::vector<std::string_view> pieces;
  std::size_t start = 0;
  std::size_t depth = 0;
  for (std::size_t at = 0; at < text.size() && depth <= kMaxNesting; ++at) {
    depth += int{text[at] == '('} - int{text[at] == ')'};  // It wraps round at a stray one.
    if (text[at] != ',' || depth != 0) continue;
    pieces.push_back(trim(text.substr(start, at - start)));
    start = at + 1;
  }
  if (depth != 0) refuse("--model '{}' has brackets that do not match, or that nest deeper than {}", text, kMaxNesting);
  if (const std::string_view last = trim(text.substr(start)); !last.empty() || pieces.empty()) pieces.push_back(last);
  return pieces;
}

std::vector<LayerSpec> parse_layers(std::string_view text) {
  std::vector<LayerSpec> layers;
  for (const std::string_view piece : split_layers(text)) {
    if (piece.empty()) refuse("--model '{}' has an empty layer; write it like 256,relu,10", text);
    const std::size_t bracket = piece.find('(');
    if (piece.starts_with('@')) {
      layers.push_back({.kind = LayerKind::custom, .name = std::string(piece.substr(1))});
    } else if (bracket != piece.npos && piece.ends_with(')') &&
               lower_case(trim(piece.substr(0, bracket))) == "residual") {
      layers.push_back(
          {.kind = LayerKind::residual, .body = parse_layers(piece.substr(bracket + 1, piece.size() - bracket - 2))});
    } else if (std::isalpha(static_cast<unsigned char>(piece.front())) == 0) {
      layers.push_back({LayerKind::dense, parse_size(piece, "width", kMaxWidth)});
    } else {
      layers.push_back(parse_named(piece));
    }
  }
  return layers;
}

std::string layers_text(std::span<const LayerSpec> layers) {
  std::vector<std::string> texts;
  for (const LayerSpec& layer : layers) texts.push_back(layer.text());
  return fmt::format("{}", fmt::join(texts, ","));
}

template <class Test>
bool any_layer(std::span<const LayerSpec> layers, const Test& test) {
  return std::ranges::any_of(layers,
                             [&](const LayerSpec& layer) { return test(layer) || any_layer(layer.body, test); });
}

bool is_auto(const LayerSpec& layer) { return layer.kind == LayerKind::dense && layer.width == 0; }
bool has_matrix(const LayerSpec& layer) { return layer.kind == LayerKind::dense || layer.kind == LayerKind::conv; }

bool needs_images(const LayerSpec& layer) {
  return layer.kind == LayerKind::conv || layer.kind == LayerKind::maxpool || layer.kind == LayerKind::avgpool;
}

/// The place of the last layer with a matrix, or the count of layers if there is none.
std::size_t head_index(std::span<const LayerSpec> layers) {
  const auto last = std::ranges::find_if(layers.rbegin(), layers.rend(), has_matrix);
  return last == layers.rend() ? layers.size() : layers.rend() - last - 1;
}

std::span<const LayerSpec> before_first_dense(std::span<const LayerSpec> layers) {
  return {layers.begin(), std::ranges::find(layers, LayerKind::dense, &LayerSpec::kind)};
}

}  // namespace

std::string LayerSpec::text() const {
  if (kind == LayerKind::dense) return width == 0 ? "auto" : std::to_string(width);
  if (kind == LayerKind::activation) return std::string(kActivationNames[static_cast<std::size_t>(activation)]);
  if (kind == LayerKind::custom) return fmt::format("@{}", name);
  if (kind == LayerKind::dropout) return fmt::format("dropout:{}", rate);
  if (kind == LayerKind::residual) return fmt::format("residual({})", layers_text(body));
  if (kind == LayerKind::maxpool && size != 2) return fmt::format("maxpool:{}", size);
  if (kind != LayerKind::conv) return name_in(kLayerNames, kind);
  if (stride != 1) return fmt::format("conv:{}:{}:{}", width, size, stride);
  return size == 3 ? fmt::format("conv:{}", width) : fmt::format("conv:{}:{}", width, size);
}

std::string ModelSpec::text() const {
  if (transformer) return transformer->text();
  if (!custom.empty()) return "@" + custom;
  return resnet_depth > 0 ? fmt::format("resnet{}", resnet_depth) : layers_text(layers);
}

std::optional<std::size_t> ModelSpec::outputs() const {
  if (transformer)
    return transformer->has("vocabulary") ? std::optional(transformer->count("vocabulary")) : std::nullopt;
  if (layers.empty() || is_auto(layers[head_index(layers)])) return {};
  return layers[head_index(layers)].width;
}

ModelSpec ModelSpec::with_outputs(std::size_t outputs) const {
  ModelSpec sized = *this;
  if (sized.transformer && is_language_model()) sized.transformer->set("vocabulary", static_cast<double>(outputs));
  if (!layers.empty()) sized.layers[head_index(layers)].width = outputs;
  return sized;
}

bool ModelSpec::gives_images() const {
  for (auto layer = layers.rbegin(); layer != layers.rend(); ++layer) {
    if (layer->kind == LayerKind::dense || layer->kind == LayerKind::avgpool) return false;
    if (layer->kind == LayerKind::conv) return true;
  }
  return false;
}

ModelSpec ModelSpec::with_new_head() const {
  if (is_language_model()) refuse("--new-head is not for language models, whose head follows their vocabulary");
  if (layers.empty() || layers[head_index(layers)].kind == LayerKind::dense) return with_outputs(0);
  refuse("--new-head sizes a last dense layer, and {} has none; give --model with the channels that the labels need",
         text());
}

std::string ModelSpec::head() const {
  if (transformer) return transformer->head();
  if (!custom.empty()) return "";
  return resnet_depth > 0 ? "fc" : std::to_string(head_index(layers));
}

bool ModelSpec::takes_images() const {
  if (layers.empty()) return !is_language_model();
  return any_layer(before_first_dense(layers), [](const LayerSpec& layer) {
    return needs_images(layer) || layer.kind == LayerKind::flatten || layer.kind == LayerKind::batchnorm;
  });
}

bool ModelSpec::takes_any_size() const {
  return resnet_depth > 0 || !custom.empty() || gives_images() ||
         std::ranges::count(layers, LayerKind::avgpool, &LayerSpec::kind) > 0;
}

bool names_custom_model(std::string_view text) {
  return text.size() > 1 && text.starts_with('@') && text.find(',') == text.npos;
}

ModelSpec parse_model(std::string_view text) {
  const std::string_view trimmed = trim(text);
  if (names_custom_model(trimmed)) return {.custom = std::string(trimmed.substr(1))};
  if (std::ranges::count(trimmed, ',') + (trimmed.ends_with(',') ? 0U : 1U) > std::ptrdiff_t{kMaxLayers})
    refuse("--model has more than the limit of {} layers", format_count(kMaxLayers));
  if (const auto transformer = parse_transformer(trimmed)) return {.transformer = transformer};
  for (const std::size_t depth : kResnetDepths) {
    if (const ModelSpec resnet{.resnet_depth = depth}; lower_case(trimmed) == resnet.text()) return resnet;
  }
  ModelSpec model{parse_layers(text)};
  const std::size_t head = head_index(model.layers);
  if (head == model.layers.size())
    refuse("--model '{}' has no dense layer; end it with the number of outputs, or auto", text);
  if (any_layer(model.layers, [&](const LayerSpec& layer) { return is_auto(layer) && &layer != &model.layers[head]; }))
    refuse("--model '{}' has auto before its last dense layer; only that one can take its width from the labels", text);
  const auto is_late = [&](const LayerSpec& layer) {
    return layer.kind == LayerKind::interact && &layer != model.layers.data();
  };
  if (any_layer(model.layers, is_late))
    refuse("--model '{}' has interact after another layer; it multiplies the vectors of --embed, and so comes first",
           text);
  return model;
}

ModelSpec default_model(bool is_sparse) { return parse_model(is_sparse ? "auto" : "128,relu,auto"); }

}  // namespace lockstep
