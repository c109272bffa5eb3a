#include "nn/network.hpp"

#include "core/error.hpp"
#include "core/memory.hpp"
#include "nn/sparse_layer.hpp"

namespace lockstep {
namespace {

constexpr double kMostParameters = 0x1p48;  // Beyond any memory, and far from overflow.

// Whether the layer at `index` is a ReLU that its two dense neighbours compute.
Fused fusion_at(const ModelSpec& model, std::size_t index) {
  const auto is = [&](std::size_t at, LayerKind kind) {
    return at < model.layers.size() && model.layers[at].kind == kind;
  };
  const bool between = is(index - 1, LayerKind::dense) && is(index + 1, LayerKind::dense);
  return between && is(index, LayerKind::relu) ? Fused::relu : Fused::nothing;
}

std::string stage_name(const LayerSpec& spec, std::size_t index) {
  return fmt::format("layer {} ({})", index,
                     spec.kind == LayerKind::dense ? fmt::format("dense, {} wide", spec.width) : spec.text());
}

}  // namespace

Network::Network(const ModelSpec& model, std::size_t features, bool sparse, CustomParts custom)
    : features_(features), sparse_(sparse), custom_(custom) {
  if (sparse && model.layers.front().kind != LayerKind::dense) {
    refuse("the model starts with {}, but sparse data needs a dense layer first; start --model with a width",
           model.layers.front().text());
  }
  std::size_t width = features;
  for (std::size_t index = 0; index < model.layers.size(); ++index) {
    if (fusion_at(model, index) == Fused::relu) continue;
    const LayerSpec& spec = model.layers[index];
    const std::size_t start = flat_size_;
    std::unique_ptr<Layer> layer = make_layer(model, index, width);
    if (spec.kind == LayerKind::dense) width = spec.width;
    stages_.push_back({std::move(layer), stage_name(spec, index), width, {start, flat_size_}});
  }
}

std::unique_ptr<Layer> Network::make_layer(const ModelSpec& model, std::size_t index, std::size_t inputs) {
  const LayerSpec& spec = model.layers[index];
  switch (spec.kind) {
    case LayerKind::dense:
      if (sparse_ && index == 0) return make_sparse_dense(place(index, {spec.width, inputs}), fusion_at(model, 1));
      return make_dense(place(index, {spec.width, inputs}), fusion_at(model, index - 1), fusion_at(model, index + 1));
    case LayerKind::custom: {
      const std::size_t count = custom_.parameter_count(spec.name, inputs);
      return custom_.make_layer(spec.name, count == 0 ? Range{} : place_tensor(index, "weight", {count}));
    }
    case LayerKind::layernorm:
      return make_layer_norm(place(index, {inputs}));
    case LayerKind::dropout:
      return make_dropout(static_cast<float>(spec.rate), index);
    case LayerKind::relu:
      return make_activation(Activation::relu);
    case LayerKind::gelu:
      return make_activation(Activation::gelu);
    case LayerKind::tanh:
      return make_activation(Activation::tanh);
    case LayerKind::sigmoid:
      return make_activation(Activation::sigmoid);
  }
  throw std::logic_error("unknown layer kind");
}

Range Network::place_tensor(std::size_t index, std::string_view name, const std::vector<std::size_t>& shape) {
  double size = 1;
  for (const std::size_t extent : shape) size *= static_cast<double>(extent);
  if (size > kMostParameters) refuse("not enough memory for the model: layer {} has {:.3g} weights", index, size);
  const Range range{flat_size_, flat_size_ + static_cast<std::size_t>(size)};
  parameters_.push_back({fmt::format("{}.{}", index, name), shape, range});
  flat_size_ = round_up(range.end, kCacheLineFloats);
  return range;
}

WeightAndBias Network::place(std::size_t index, const std::vector<std::size_t>& weight_shape) {
  return {place_tensor(index, "weight", weight_shape), place_tensor(index, "bias", {weight_shape.front()})};
}

std::size_t Network::parameter_count() const {
  std::size_t count = 0;
  for (const Parameter& parameter : parameters_) count += parameter.range.size();
  return count;
}

void Network::initialize(std::uint64_t seed, std::span<float> weights) const {
  // Only layers with parameters are counted, so that adding dropout to a model leaves its start as it was.
  std::uint64_t learning_layers = 0;
  for (const Stage& stage : stages_) {
    if (stage.parameters.empty()) continue;
    stage.layer->initialize(random_key(seed, RandomUse::weights).fork(learning_layers++), weights);
  }
}

}  // namespace lockstep
