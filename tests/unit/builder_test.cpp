#include <gtest/gtest.h>

#include "models/models.hpp"
#include "support/custom_models.hpp"
#include "support/helpers.hpp"

namespace lockstep {
namespace {

void expect_model_refused(Shape input, const CustomModel& model, std::string_view words) {
  const Extensions extensions{.models{{"own", model}}};
  expect_refusal([&] { find_end(parse_model("@own"), {input}, {.extensions = &extensions}); }, words);
}

TEST(Builder, NamesTheLayerAndTheShapesThatDoNotFit) {
  constexpr Shape kImage{4, 6, 6};
  constexpr Shape kTokens = Shape::sequence(5, 6);
  const auto refused = [](Shape input, std::string_view words, const std::function<Value(Builder, Value)>& layer) {
    expect_model_refused(input, [&](const Builder& net) { return layer(net.scope("up"), net.input()); }, words);
  };
  refused(kImage, "layer up.cat (concat) gets 4x6x6 and 4x3x3",
          [](Builder net, Value x) { return net.concat("cat", {x, net.max_pool("pool", x)}); });
  refused(kImage, "up.cat (concat) gets no values", [](Builder net, Value) { return net.concat("cat", {}); });
  refused(kImage, "up.m (multiply) multiplies 4x6x6 by 4x1x1",
          [](Builder net, Value x) { return net.multiply("m", x, net.average_pool("mean", x)); });
  refused(kImage, "gets 4x6x6, which cannot become 5 tokens of 6",
          [&](Builder net, Value x) { return net.reshape("r", x, kTokens); });
  refused(kImage, "gets 4x6x6, which cannot become 4x12x12",
          [](Builder net, Value x) { return net.expand("e", x, {4, 12, 12}); });
  refused(kImage, "takes 2 to 7 of the 6", [](Builder net, Value x) { return net.slice("s", x, Axis::width, 2, 7); });
  refused(kImage, "has the padding -1", [](Builder net, Value x) { return net.pad("p", x, Axis::width, -1, 0); });
  refused(kImage, "has 3 groups", [](Builder net, Value x) { return net.group_norm("n", x, 3); });
  refused(kImage, "has the groups 0", [](Builder net, Value x) { return net.group_norm("n", x, 0); });
  refused(kImage, "has the epsilon 4", [](Builder net, Value x) { return net.group_norm("n", x, 2, 4); });
  refused(kTokens, "has the epsilon 6", [](Builder net, Value x) { return net.layer_norm("n", x, 6); });
  refused(kTokens, "has the epsilon 6", [](Builder net, Value x) { return net.rms_norm("n", x, 6); });
  refused(kImage, "has the stride 0", [](Builder net, Value x) { return net.conv("c", x, 2, {.stride = 0}); });
  refused(kImage, "has the channels 0", [](Builder net, Value x) { return net.conv_transpose("c", x, 0); });
  refused(kImage, "flatten it first", [](Builder net, Value x) { return net.linear("l", x, 2); });
  refused(kImage, "has the dropout 1", [](Builder net, Value x) { return net.dropout("d", x, 1); });
  refused(kImage, "are 4x3x12, which is 144 values, and the data's samples are 4x6x6",
          [](Builder net, Value) { return net.inputs({{4, 3, 12}})[0]; });
  refused(kTokens, "gets 5 tokens of 6 and 5 tokens of 6", [](Builder net, Value x) { return net.matmul("m", x, x); });
  refused(kTokens, "do not divide into its heads",
          [](Builder net, Value x) { return net.attention("a", x, x, x, {.heads = 4}); });
  refused(kTokens, "queries of 5 tokens of 6 and keys of 6 tokens of 5",
          [](Builder net, Value x) { return net.attention("a", x, net.transpose("t", x), x, {}); });
  refused(kTokens, "which has no width", [](Builder net, Value x) { return net.slice("s", x, Axis::width, 0, 1); });
  refused(kTokens, "needs an image, and gets 5 tokens of 6",
          [](Builder net, Value x) { return net.upsample("u", x, 2); });
  refused(kTokens, "a value that no layer or input of this model gave",
          [](Builder net, Value) { return net.relu("r", {}); });
}

TEST(Builder, RefusesAModelThatCouldNotLearnOrBeSaved) {
  expect_model_refused({4}, [](Builder net) { return net.relu("r", net.input()); }, "no layer with weights");
  expect_model_refused(
      {4}, [](Builder net) { return net.linear("l", net.linear("l", net.input(), 2), 2); },
      "two layers of @own have the tensor l.weight");
  expect_model_refused(
      {4}, [](Builder net) { return net.linear("l", net.inputs({{1}, {2}})[0], 2); },
      "are 1 and 2, which is 3 values, and the data's samples are 4");
  expect_model_refused(
      {1, 6, 10}, [](Builder net) { return net.inputs({Shape::sequence(10, 6)})[0]; }, "samples are 1x6x10");
  expect_model_refused({4}, [](Builder net) { return net.linear("", net.input(), 2); }, "has the tensor '.weight'");
  expect_model_refused({4}, [](Builder net) { return net.linear("module", net.input(), 2); }, "lie under module");
  const auto forgets = [](Builder net) {
    net.linear("spare", net.input(), 2);
    return net.linear("head", net.input(), 2);
  };
  expect_model_refused({4}, forgets, "does not depend on layer spare");
}

TEST(Builder, RefusesProbabilitiesWhereTheLossTakesLogits) {
  const Extensions extensions{.models{
      {"softmax", [](Builder net) { return net.softmax("last", net.linear("head", net.input(), 2)); }},
      {"sigmoid",
       [](Builder net) { return net.activation("last", net.linear("head", net.input(), 2), Activation::sigmoid); }}}};
  for (const char* const model : {"@softmax", "@sigmoid", "8,sigmoid,2,sigmoid"}) {
    const auto build = [&](Loss loss) {
      build_network(parse_model(model), {{4}, 2}, {.loss{loss}, .extensions = &extensions});
    };
    for (const Loss loss : {Loss::ce, Loss::bce}) expect_refusal([&] { build(loss); }, "works on logits");
    EXPECT_NO_THROW(build(Loss::mse));
  }
}

enum class Mistake { none, wrong_slope, forgets_gain, adds_to_input, replaces_parameter };

/// A learnt gain times a ReLU.
class FaultyLayer final : public CustomLayer {
 public:
  explicit FaultyLayer(Mistake mistake) : mistake_(mistake) {}

  std::size_t parameter_count(std::size_t width) const override { return width; }
  void initialize(std::span<float> gains) const override { std::ranges::fill(gains, 1.0F); }

  void forward(std::span<const float> gains, std::span<const float> input, std::span<float> output) const override {
    for (std::size_t i = 0; i < input.size(); ++i) output[i] = 100 + gains[i] * std::max(input[i], 0.0F);
  }

  void backward(std::span<const float> gains, std::span<const float> input, std::span<const float> of_output,
                std::span<float> of_input, std::span<float> of_gains) const override {
    for (std::size_t i = 0; i < input.size(); ++i) {
      const float slope = input[i] > 0 ? (mistake_ == Mistake::forgets_gain ? 1 : gains[i]) : 0;
      of_input[i] = (mistake_ == Mistake::adds_to_input ? of_input[i] : 0) + of_output[i] * slope;
      if (mistake_ == Mistake::replaces_parameter) of_gains[i] = 0;
      of_gains[i] += of_output[i] * std::max(input[i], 0.0F) * (mistake_ == Mistake::wrong_slope ? 1.05F : 1);
    }
  }

 private:
  Mistake mistake_;
};

TEST(GradientCheck, PassesRightLayersAndNamesEachMistake) {
  EXPECT_NO_THROW(check_gradients(FaultyLayer(Mistake::none), {3, 8, 8}));
  EXPECT_NO_THROW(check_gradients(custom_models::Gate(), {200}));
  const auto refused = [](Mistake mistake, std::string_view words) {
    expect_refusal([&] { check_gradients(FaultyLayer(mistake), {16}); }, words);
  };
  refused(Mistake::wrong_slope, "as the gradient of parameter");
  refused(Mistake::forgets_gain, "as the gradient of input");
  refused(Mistake::adds_to_input, "and not add to it");
  refused(Mistake::replaces_parameter, "and not replace it");
}

}  // namespace
}  // namespace lockstep
