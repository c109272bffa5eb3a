#include <fmt/format.h>

#include <algorithm>

#include "nn/built_in_layers.hpp"
#include "nn/layer_draft.hpp"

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
    op::Heads heads;
    AttentionOptions options;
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
  bool has_masks(const Pass& pass) const { return pass.training() && settings_.options.dropout > 0; }

  float* logsumexps(const Tensors& tensors, const Segment& segment) const {
    return tensors.saved + segment.tokens.begin * settings_.heads.count;
  }

  template <class T, class View>
  op::QueryKeyValue<T> split(const std::array<View, kMaxInputs>& three, const Segment& segment) const {
    const auto start_of = [&](const View& view) -> T* {
      return view.data == nullptr ? nullptr : view.tokens().part(segment.tokens).data;
    };
    const auto& [query, key, value] = three;
    if (!settings_.has_one_input)
      return {start_of(query), start_of(key), start_of(value), query.shape.channels, key.shape.channels, query.storage};
    const op::Heads heads = settings_.heads;
    T* const keys = advanced(start_of(query), heads.count * heads.width, query.storage);
    return {start_of(query),
            keys,
            advanced(keys, heads.kv_count * heads.width, query.storage),
            query.shape.channels,
            query.shape.channels,
            query.storage};
  }

  op::AttentionInputs inputs(const Pass& pass, const Tensors& tensors, const Segment& segment) const {
    const AttentionOptions& options = settings_.options;
    return {settings_.heads,
            segment.sequences,
            split<const float>(tensors.inputs, segment),
            pass.dropout(static_cast<float>(options.dropout), settings_.key, segment),
            options.window,
            options.causal};
  }

  Settings settings_;
};

Value finish_attention(LayerDraft& draft, Shape query, Shape key, const AttentionOptions& options, bool has_one_input) {
  draft.require_rate(options.dropout);
  draft.require(options.causal || options.window == 0, "has a window, which only causal attention can have");
  draft.require(query.channels % options.heads == 0, "gets queries of {}, which do not divide into its heads",
                query.text());
  const std::size_t width = query.channels / options.heads;
  draft.require(key.channels % width == 0 && query.channels % key.channels == 0,
                "gets queries of {} and keys of {}; keys need heads of the same width, and a share of their number",
                query.text(), key.text());
  const op::Heads heads{options.heads, key.channels / width, width};
  Graph& graph = draft.graph();
  auto layer = std::make_unique<AttentionLayer>(
      AttentionLayer::Settings{heads, options, has_one_input, graph.nodes.size(), graph.cache_floats()});
  graph.cache_widths.push_back(2 * key.channels);
  return draft.finish(
      std::move(layer), query,
      {.backward_reads_input = true,
       .backward_reads_output = true,
       .saved_floats = heads.count * query.height * (draft.options().is_packed ? kMaxPaddedRowsPerToken : 1),
       .multiply_adds = query.size() * (options.causal ? query.height + 1 : 2 * query.height)});
}

}  // namespace

Value rotary(const Builder& net, std::string_view name, Value x, std::vector<float> frequencies) {
  return LayerDraft(net, name, "rotary positions", {x})
      .finish(std::make_unique<RotaryLayer>(std::move(frequencies)), x.shape);
}

Value Builder::attention(std::string_view name, Value query, Value key, Value value, AttentionOptions options) {
  // The three must be stored alike, and a network's input stays in fp32 where a layer's output may not.
  for (Value* const input : {&query, &key, &value}) {
    if (input->is_input) *input = scale(name, *input, 1);
  }
  LayerDraft draft(*this, name, fmt::format("attention, {} heads", options.heads), {query, key, value});
  draft.require_size("the heads", options.heads);
  draft.require(query.shape.is_sequence() && key.shape.is_sequence() && key.shape.height == query.shape.height,
                "gets queries of {} and keys of {}; both must be sequences of one length", query.shape.text(),
                key.shape.text());
  draft.require(value.shape == key.shape, "gets keys of {} and values of {}; both must have one shape",
                key.shape.text(), value.shape.text());
  return finish_attention(draft, query.shape, key.shape, options, /*has_one_input=*/false);
}

Value Builder::attention(std::string_view name, Value query_key_value, AttentionOptions options) {
  LayerDraft draft(*this, name, fmt::format("attention, {} heads", options.heads), {query_key_value});
  const Shape all = query_key_value.shape;
  draft.require_size("the heads", options.heads);
  draft.require(all.is_sequence() && all.channels % 3 == 0,
                "needs a sequence whose features divide into three, and gets {}", all.text());
  const Shape each = Shape::sequence(all.height, all.channels / 3);
  return finish_attention(draft, each, each, options, /*has_one_input=*/true);
}

}  // namespace lockstep
