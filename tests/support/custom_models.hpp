#pragma once

// Models on the public builder. Between them they have each of its layers. e2e/custom_twins.py has their twins.

#include <cmath>

#include "lockstep/builder.hpp"
#include "lockstep/extensions.hpp"

namespace lockstep::custom_models {

/// From an image to three outputs for each pixel. Its activations are smooth, so that rounding flips nothing.
inline Value pixels(Builder net) {
  const Value image = net.input();
  Value x = net.add("marked", image, net.parameter("mark", image.shape, {.stddev = 0.5}));
  const Value skip =
      net.activation("act", net.group_norm("norm", net.conv("stem", x, 12, {.padding = 1}), 3), Activation::silu);

  Builder down = net.block().scope("down");
  x = down.activation("act", down.conv("conv", skip, 8, {.size = 2, .stride = 2, .bias = false}), Activation::tanh);
  const Value gate =
      down.activation("gate", down.conv("excite", down.average_pool("mean", x), 8, {.size = 1}), Activation::sigmoid);
  x = down.multiply("gated", x, down.expand("gates", gate, x.shape));

  const Value smooth = net.upsample("smooth", net.slice("some", x, Axis::channels, 1, 6), 2, Interpolation::bilinear);
  const Value learnt = net.conv_transpose("up", x, 3, {.size = 4, .stride = 2, .padding = 1});
  x = net.concat("cat", {skip, smooth, learnt, net.upsample("blocky", x, 2), image});
  x = net.pad("below", net.slice("crop", x, Axis::height, 2, x.shape.height), Axis::height, 1, 1);
  x = net.concat("rolled",
                 {net.slice("right", x, Axis::width, 1, x.shape.width), net.slice("left", x, Axis::width, 0, 1)},
                 Axis::width);
  return net.conv_transpose("head", x, 3, {.size = 3, .padding = 1});
}

/// From five tokens of 8, an image of 2x2x3 and a row of 4 to three outputs.
inline Value mixed(Builder net) {
  auto [x, image, row] = net.inputs({Shape::sequence(5, 8), {2, 2, 3}, {4}});
  x = net.attention("smoothed", x, x, x, {.heads = 1});
  const Value patches =
      net.transpose("turned", net.reshape("patches", net.conv("conv", image, 8, {.size = 1}), Shape::sequence(8, 6)));
  x = net.concat("all", {net.parameter("cls", Shape::sequence(1, 8), {.stddev = 1, .batch_axis = true}), x, patches},
                 Axis::tokens);
  x = net.add("told", x, net.expand("rows", net.linear("row", row, 8), x.shape));

  Builder block = net.block().scope("attn");
  const Value normed = block.layer_norm("norm", x, 0.01F);
  const Value key = block.relu("relu", block.linear("k", normed, 8, {.bias = false}));
  const Value query = block.linear("q", normed, 16);
  const Value attended = block.attention("heads", query, key, block.linear("v", normed, 8), {.heads = 2});
  x = block.add("add", x, block.linear("o", attended, 8));
  x = net.add("add", x, net.attention("causal", net.linear("qkv", x, 24), {.heads = 2, .causal = true}));

  const Value scores = net.scale("scaled", net.matmul("scores", x, net.transpose("keys", x)), 0.1F);
  x = net.rms_norm("rms", net.matmul("mix", net.softmax("softmax", scores), x), 1e-6F);
  const Value mean =
      net.matmul("mixer", net.average_pool("mean", x), net.parameter("matrix", Shape::sequence(8, 7), {.stddev = 0.5}));
  return net.linear("head", net.multiply("gain", mean, net.parameter("gain", {7}, {.mean = 1})), 3);
}

/// From five tokens of 8 to three outputs for each.
inline Value tagger(Builder net) {
  return net.attention("heads", net.linear("qkv", net.inputs({Shape::sequence(5, 8)})[0], 9), {.heads = 1});
}

/// The first half of its input, times the tanh of the second half and a learnt gain.
class Gate final : public CustomLayer {
 public:
  using In = std::span<const float>;
  using Out = std::span<float>;

  Shape output_shape(Shape input) const override { return {input.size() / 2}; }
  std::size_t parameter_count(std::size_t /*width*/) const override { return 1; }
  void initialize(Out gain) const override { gain[0] = 1; }

  void forward(In gain, In input, Out output) const override {
    for (std::size_t i = 0; i < output.size(); ++i)
      output[i] = gain[0] * input[i] * std::tanh(input[output.size() + i]);
  }

  void backward(In gain, In input, In of_output, Out of_input, Out of_gain) const override {
    for (std::size_t i = 0, half = of_output.size(); i < half; ++i) {
      const float gate = std::tanh(input[half + i]);
      of_input[i] = of_output[i] * gain[0] * gate;
      of_input[half + i] = of_output[i] * gain[0] * input[i] * (1 - gate * gate);
      of_gain[0] += of_output[i] * input[i] * gate;
    }
  }
};

inline Value gated(Builder net) {
  const Value x = net.concat("both", {net.custom("first", net.input(), "gate"),
                                      net.custom("second", net.linear("wide", net.input(), 10), "gate")});
  return net.linear("head", x, 3);
}

/// One minus the Dice coefficient of the first channel's sigmoid, which needs a whole sample in PyTorch's order.
inline float dice_of_first_channel(std::span<const float> outputs, std::span<const float> targets,
                                   std::span<float> gradient) {
  const std::size_t pixels = outputs.size() / 3;
  const auto probability = [&](std::size_t at) { return 1 / (1 + std::exp(-outputs[at])); };
  float shared = 0;
  float total = 0;
  for (std::size_t at = 0; at < pixels; ++at) {
    shared += 2 * probability(at) * targets[at];
    total += probability(at) + targets[at];
  }
  for (std::size_t at = 0; at < pixels; ++at)
    gradient[at] = (shared / total - 2 * targets[at]) / total * probability(at) * (1 - probability(at));
  return 1 - shared / total;
}

/// Those that any back end runs.
inline const Extensions kExtensions{.models{{"pixels", pixels}, {"mixed", mixed}, {"tagger", tagger}}};

}  // namespace lockstep::custom_models
