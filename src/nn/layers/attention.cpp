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
    rotate(pass, tensors, frequencies_, tensors.input().tokens(), tensors.output.tokens());
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    rotate(pass, tensors, negated_, tensors.output_gradient.tokens(), tensors.input_gradient().tokens());
  }

 private:
  static void rotate(const Pass& pass, const Tensors& tensors, std::span<const float> frequencies, ConstMatrix input,
                     Matrix output) {
    tensors.for_each_segment([&](const Segment& segment) {
      pass.backend.run(
          op::Rotate{input.part(segment.tokens), segment.sequences, frequencies, output.part(segment.tokens)});
    });
  }

  std::vector<float> frequencies_;
  std::vector<float> negated_;
};

class AttentionLayer final : public Layer {
 public:
  struct Settings {
    AttentionShape shape;
    bool has_one_input;  ///< Its queries, keys and values lie side by side there.
    std::uint64_t key;
    std::size_t cache_floats_before;
  };

  explicit AttentionLayer(Settings settings) : settings_(settings) {}

  void forward(const Pass& pass, const Tensors& tensors) const override {
    tensors.for_each_segment(
        [&](const Segment& segment) {
          float* const cache = segment.cache.values + settings_.cache_floats_before * segment.cache.positions;
          pass.backend.run(op::Attend{inputs(pass, tensors, segment), tensors.output.tokens().part(segment.tokens),
                                      logsumexps(tensors, segment), cache});
        },
        has_masks(pass));
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    tensors.for_each_segment(
        [&](const Segment& segment) {
          pass.backend.run(op::AttentionGradients{inputs(pass, tensors, segment), logsumexps(tensors, segment),
                                                  tensors.output_gradient.tokens().part(segment.tokens),
                                                  split<float>(tensors.input_gradients, segment),
                                                  tensors.output.tokens().part(segment.tokens)});
        },
        has_masks(pass));
  }

 private:
  // Each segment has a dropout mask of its own.
  bool has_masks(const Pass& pass) const { return pass.training() && settings_.shape.dropout > 0; }

  float* logsumexps(const Tensors& tensors, const Segment& segment) const {
    return tensors.saved + segment.tokens.begin * settings_.shape.heads.count;
  }

  template <class T, class View>
  op::QueryKeyValue<T> split(const std::array<View, kMaxInputs>& three, const Segment& segment) const {
    const auto start_of = [&](const View& view) -> T* {
      return view.data == nullptr ? nullptr : view.tokens().part(segment.tokens).data;
    };
    const auto& [query, key, value] = three;
    if (!settings_.has_one_input)
      return {start_of(query), start_of(key), start_of(value), query.shape.channels, key.shape.channels, query.storage};
    const op::Heads heads = settings_.shape.heads;
    T* const keys = advanced(start_of(query), heads.count * heads.width, query.storage);
    return {start_of(query),
            keys,
            advanced(keys, heads.kv_count * heads.width, query.storage),
            query.shape.channels,
            query.shape.channels,
            query.storage};
  }

  op::AttentionInputs inputs(const Pass& pass, const Tensors& tensors, const Segment& segment) const {
    const AttentionShape& shape = settings_.shape;
    return {shape.heads, segment.sequences, split<const float>(tensors.inputs, segment),
            pass.dropout(static_cast<float>(shape.dropout), settings_.key, segment), shape.window};
  }

  Settings settings_;
};

}  // namespace

Value Builder::rotary(std::string_view name, Value x, std::vector<float> frequencies) {
  return Draft(*this, name, "rotary positions")
      .finish(std::make_unique<RotaryLayer>(std::move(frequencies)), {x}, x.shape);
}

Value Builder::attention(std::string_view name, std::vector<Value> inputs, AttentionShape shape) {
  const op::Heads heads = shape.heads;
  const Shape output{heads.count * heads.width, inputs.front().shape.height};
  auto layer = std::make_unique<AttentionLayer>(
      AttentionLayer::Settings{shape, inputs.size() == 1, graph_->nodes.size(), graph_->cache_floats()});
  graph_->cache_widths.push_back(2 * heads.kv_count * heads.width);
  return Draft(*this, name, fmt::format("attention, {} heads", heads.count))
      .finish(std::move(layer), std::move(inputs), output,
              {.backward_reads_input = true,
               .backward_reads_output = true,
               .saved_floats = heads.count * output.height * (options_->is_packed ? kMaxPaddedRowsPerToken : 1),
               .multiply_adds = output.size() * (output.height + 1)});
}

}  // namespace lockstep
