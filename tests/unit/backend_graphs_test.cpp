// Seeded graphs on the public builder. Their values have any number of readers, and one layer may read a value twice.

#include "models/models.hpp"
#include "support/network_rig.hpp"

namespace lockstep {
namespace {

class SeededGraph {
 public:
  SeededGraph(std::uint64_t seed, bool has_kinks) : key_{mix_bits(seed)}, has_kinks_(has_kinks) {}

  Value operator()(Builder net) {
    values_ = {net.input(), net.conv("stem", net.input(), kShape.channels, {.size = 1})};
    Builder block = net;
    for (int layer = 0; layer < 14; ++layer) {
      if (draw(4) == 0) block = draw(3) == 0 ? net : net.block();
      const Value x = take();
      const Value y = take();
      values_.push_back(add_layer(block.scope(std::to_string(layer)), x, y));
    }
    std::vector<Value> unread;
    for (std::size_t index = 0; index < values_.size(); ++index) {
      if (std::ranges::count(read_, index) == 0) unread.push_back(values_[index]);
    }
    return net.conv("head", net.concat("all", unread), 2, {.size = 1});
  }

  static constexpr Shape kShape{2, 2, 4};

 private:
  std::size_t draw(std::size_t count) { return key_.bits(drawn_++) % count; }

  /// Mostly the latest, which is where layers fuse and share gradients.
  Value take() { return values_[read_.emplace_back(draw(3) > 0 ? values_.size() - 1 : draw(values_.size()))]; }

  Value add_layer(Builder net, Value x, Value y) {
    const Shape tokens = Shape::sequence(4, 4);
    const std::size_t kind = draw(12);
    if (kind < 2) return net.add("add", x, y);
    if (kind == 2) return net.multiply("gate", net.activation("act", x, Activation::silu), y);
    if (kind == 3) return net.slice("middle", net.concat("cat", {x, y}, Axis::width), Axis::width, 1, 5);
    if (kind == 4)
      return net.reshape(
          "back",
          net.matmul("matmul", net.reshape("x", x, tokens), net.softmax("softmax", net.reshape("y", y, tokens))),
          kShape);
    read_.pop_back();
    if (kind < 7) return net.activation("act", x, has_kinks_ ? Activation::relu : Activation::tanh);
    if (kind == 7) return net.group_norm("norm", x, 2, 0.5F);
    if (kind == 8) return net.add("add", net.parameter("offset", kShape, {.stddev = 1}), x);
    if (kind == 9) return net.conv_transpose("up", net.conv("down", x, 3, {2, 2}), kShape.channels, {2, 2});
    x = net.reshape("tokens", x, tokens);
    if (kind == 10)
      return net.reshape("back", net.attention("heads", x, x, net.linear("v", x, 4), {.heads = 2}), kShape);
    x = net.activation("act", net.linear("wide", x, 16), has_kinks_ ? Activation::relu : Activation::gelu);
    if (has_kinks_) return net.reshape("back", net.max_pool("pool", net.reshape("image", x, {1, 8, 8})), kShape);
    return net.reshape("back", net.linear("narrow", x, 4), kShape);
  }

  RandomKey key_;
  bool has_kinks_;
  std::uint64_t drawn_ = 0;
  std::vector<Value> values_;
  std::vector<std::size_t> read_;
};

TEST_P(ModelConformance, SeededGraphsHaveTheGradientsOfTheirLoss) {
  for (std::uint64_t seed = 0; seed < (rig_->streams() == nullptr ? 200U : 10U); ++seed) {
    const Extensions extensions{
        .models{{"seeded", [=](const Builder& net) { return SeededGraph(seed, seed % 2 == 0)(net); }}}};
    const auto is_frozen = [&](std::string_view name) { return seed % 3 == 0 && name.starts_with("stem"); };
    const Network network = build_network(parse_model("@seeded"), {SeededGraph::kShape, 2},
                                          {.is_frozen = is_frozen, .extensions = &extensions});
    const NetworkRig model(rig_, network, 2, 2);
    const Instructions list = training_instructions(network);
    model.loss_by(list);
    const Floats gradients = rig_.get(model.gradients);
    model.loss_by(with_activation_checkpointing(network, list));
    ASSERT_EQ(rig_.get(model.gradients), gradients) << seed;

    // The slope of the loss along each tensor's gradient is that gradient's length.
    const Floats weights = rig_.get(model.weights);
    for (const Parameter& parameter : network.parameters()) {
      const std::span<const float> own = slice(std::span(gradients), parameter.range);
      const double length = length_of(own);
      const auto loss_at = [&](double distance) {
        model.move_weights(weights, parameter, own, distance);
        return model.loss_by(list);
      };
      // At a kink the gradient may lie anywhere between the slopes on its two sides.
      constexpr double kNudge = 2e-3;
      const double loss = loss_at(0);
      const double ahead = (loss_at(kNudge) - loss) / kNudge;
      const double behind = (loss - loss_at(-kNudge)) / kNudge;
      EXPECT_NEAR((ahead + behind) / 2, length, 2e-3 + 0.01 * length + std::abs(ahead - behind) / 2)
          << parameter.name << " of seed " << seed;
    }
  }
}

}  // namespace
}  // namespace lockstep
