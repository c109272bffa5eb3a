#include <fmt/format.h>

#include <algorithm>

#include "nn/builder.hpp"

namespace lockstep {
namespace {

class RotaryLayer final : public Layer {
 public:
  explicit RotaryLayer(std::vector<float> frequencies) : frequencies_(std::move(frequencies)), negated_(frequencies_) {
    for (float& frequency : negated_) frequency = -frequency;
  }

  void forward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(
        op::Rotate{tensors.input().tokens(), pass.sequences(tensors.output), frequencies_, tensors.output.tokens()});
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::Rotate{tensors.output_gradient.tokens(), pass.sequences(tensors.output), negated_,
                                tensors.input_gradient().tokens()});
  }

 private:
  std::vector<float> frequencies_;
  std::vector<float> negated_;
};

class AttentionLayer final : public Layer {
 public:
  struct Settings {
    op::Heads heads;
    bool is_packed;  ///< Its three inputs lie side by side in the first.
    float dropout;
    std::uint64_t key;
    std::size_t cache_floats_before;
  };

  explicit AttentionLayer(Settings settings) : settings_(settings) {}

  void forward(const Pass& pass, const Tensors& tensors) const override {
    float* const cache = pass.cache.values + settings_.cache_floats_before * pass.cache.positions;
    pass.backend.run(op::Attend{inputs(pass, tensors), tensors.output.tokens(), tensors.saved, cache});
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(op::AttentionGradients{inputs(pass, tensors), tensors.saved, tensors.output_gradient.tokens(),
                                            split<float>(tensors.input_gradients), tensors.output.tokens()});
  }

 private:
  template <class T, class View>
  op::QueryKeyValue<T> split(const std::array<View, kMaxInputs>& three) const {
    const auto& [query, key, value] = three;
    if (!settings_.is_packed)
      return {query.data, key.data, value.data, query.shape.channels, key.shape.channels, query.storage};
    const op::Heads heads = settings_.heads;
    T* const keys = advanced(query.data, heads.count * heads.width, query.storage);
    return {query.data,
            keys,
            advanced(keys, heads.kv_count * heads.width, query.storage),
            query.shape.channels,
            query.shape.channels,
            query.storage};
  }

  op::AttentionInputs inputs(const Pass& pass, const Tensors& tensors) const {
    return {settings_.heads, pass.sequences(tensors.output), split<const float>(tensors.inputs),
            pass.dropout(settings_.dropout, settings_.key)};
  }

  Settings settings_;
};

}  // namespace

Value Builder::rotary(std::string_view name, Value x, std::vector<float> frequencies) {
  return Draft(*this, name, "rotary positions")
      .finish(std::make_unique<RotaryLayer>(std::move(frequencies)), {x}, x.shape);
}

Value Builder::attention(std::string_view name, std::vector<Value> inputs, op::Heads heads, double dropout) {
  const Shape output{heads.count * heads.width, inputs.front().shape.height};
  auto layer = std::make_unique<AttentionLayer>(AttentionLayer::Settings{
      heads, inputs.size() == 1, static_cast<float>(dropout), graph_->nodes.size(), graph_->cache_floats});
  graph_->cache_floats += 2 * heads.kv_count * heads.width;
  return Draft(*this, name, fmt::format("attention, {} heads", heads.count))
      .finish(std::move(layer), std::move(inputs), output,
              {.backward_reads_input = true,
               .backward_reads_output = true,
               .saved_floats = heads.count * output.height,
               .multiply_adds = output.size() * (output.height + 1)});
}

}  // namespace lockstep
