#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/cpu/cpu_backend.hpp"
#include "models/models.hpp"
#include "nn/memory_plan.hpp"
#include "support/helpers.hpp"
#include "support/network_rig.hpp"

namespace lockstep {
namespace {

Network network_of(std::string_view text, Shape input, const BuildOptions& options = {}) {
  const ModelSpec model = parse_model(text);
  return build_network(model, {input, model.outputs().value_or(1000)}, options);
}

TEST(ModelSpec, ReadsWhatPeopleType) {
  const ModelSpec model = parse_model(" 256 , ReLU,Dropout : .25,LayerNorm,dropout,10,tanh,");
  EXPECT_EQ(model.text(), "256,relu,dropout:0.25,layernorm,dropout:0.5,10,tanh");
  EXPECT_EQ(parse_model(model.text()).text(), model.text());
  EXPECT_EQ(model.outputs(), 10);
  EXPECT_EQ(default_model(false).with_outputs(3).text(), "128,relu,3");
  EXPECT_EQ(parse_model("Conv:8:3:1, Residual ( conv:8:5 , batchnorm ), maxpool:2,conv:4:3:2,maxpool:3,AUTO").text(),
            "conv:8,residual(conv:8:5,batchnorm),maxpool,conv:4:3:2,maxpool:3,auto");
  EXPECT_EQ(parse_model(" ResNet18 ").text(), "resnet18");
}

TEST(ModelSpec, RefusalsNameTheCause) {
  const auto refused = [](const std::string& text, std::string_view words) {
    expect_refusal([&] { parse_model(text); }, words);
  };
  refused("", "empty layer");
  refused("8,,1", "empty layer");
  refused("relu", "no dense layer");
  refused("0", "width 0");
  refused("16777217", "16,777,216");
  refused("-4,1", "'-4'");
  refused("8 relu 1", "'8 relu 1'");
  refused("8,rellu,1", "did you mean relu?");
  refused("8,softmax", "leave it out");
  refused("8,relu:2,1", "takes no value");
  refused("8,dropout:,1", "rate of dropout");
  for (const std::string rate : {"1", "-0.1", "0.999999999"}) refused("8,dropout:" + rate + ",1", "below 1");
  refused("conv,1", "without its channels");
  refused("conv:4:0,1", "size 0");
  refused("conv:4:3:1:1,1", "at most 3 values");
  refused("residual(4,1", "brackets");
  refused("residual(),1", "empty layer");
  refused("auto,relu,4", "auto before its last");
  refused("resnet101", "resnet18, resnet34 and resnet50");
  std::string deep;
  for (int layer = 0; layer <= 10'000; ++layer) deep += "1,";
  refused(deep, "10,000 layers");
}

TEST(Network, NamesAndShapesTensorsAsPyTorchDoes) {
  const Network network = network_of("dropout,5,relu,3,layernorm,2", {7});
  const std::vector<std::pair<std::string, std::vector<std::size_t>>> expected{
      {"1.weight", {5, 7}}, {"1.bias", {5}}, {"3.weight", {3, 5}}, {"3.bias", {3}},
      {"4.weight", {3}},    {"4.bias", {3}}, {"5.weight", {2, 3}}, {"5.bias", {2}}};
  ASSERT_EQ(network.parameters().size(), expected.size());
  std::size_t end = 0;
  for (std::size_t i = 0; const Parameter& parameter : network.parameters()) {
    EXPECT_EQ(std::pair(parameter.name, parameter.shape), expected[i++]);
    EXPECT_EQ(parameter.range.begin, end) << parameter.name;
    end = round_up(parameter.range.end, kCacheLineBytes / sizeof(float));
  }
  EXPECT_EQ(network.flat_size(), end);
  EXPECT_EQ(network.parameter_count(), 40 + 18 + 6 + 8);
  EXPECT_EQ(network.outputs(), 2);
  EXPECT_EQ(network.nodes()[2].name, "layer 3 (dense, 3 wide)");
}

TEST(Network, ResnetsHaveTorchvisionsParameters) {
  constexpr Shape kImage{3, 224, 224};
  EXPECT_EQ(network_of("resnet18", kImage).parameter_count(), 11'689'512);
  EXPECT_EQ(network_of("resnet34", kImage).parameter_count(), 21'797'672);
  EXPECT_EQ(network_of("resnet50", kImage).parameter_count(), 25'557'032);
}

TEST(Network, RefusesLayersThatDoNotFit) {
  const auto refused = [](const char* model, Shape input, std::string_view words) {
    expect_refusal([&] { network_of(model, input); }, words);
  };
  refused("conv:4,2", {64}, "--input-shape");
  refused("8,conv:4,2", {1, 8, 8}, "before flatten");
  refused("maxpool,maxpool,maxpool,2", {1, 7, 7}, "layer 2 (maxpool) gets an image of 1x1x1");
  refused("residual(conv:4),2", {3, 8, 8}, "adds 4x8x8 to its input of 3x8x8");
  refused("conv:4,layernorm,2", {1, 8, 8}, "put flatten before it");
  refused("conv:4,flatten", {1, 8, 8}, "gives 256 for each sample");
}

TEST(Network, FusesAReluWithTheLayerThatAloneFeedsIt) {
  EXPECT_EQ(network_of("4,relu,4,relu,2", {3}).layers().size(), 3);
  EXPECT_EQ(network_of("relu,4,tanh,relu,dropout,2,relu", {3}).layers().size(), 6);
  EXPECT_EQ(network_of("conv:4,relu,maxpool,conv:2,batchnorm,relu,2", {1, 8, 8}).layers().size(), 6);
  EXPECT_EQ(network_of("4,residual(relu,4),2", {3}).layers().size(), 5);
}

TEST(MemoryPlan, EvaluationAndFrozenLayersReuseTheirActivations) {
  const char* const model = "100,tanh,100,tanh,100,tanh,100,tanh,2";
  const Network learning = network_of(model, {10});
  EXPECT_LE(MemoryPlan(learning, evaluation_instructions(learning)).floats_a_sample(), 202);
  EXPECT_GE(MemoryPlan(learning, training_instructions(learning)).floats_a_sample(), 400);
  const Network frozen = network_of(model, {10}, {.is_frozen = [](std::string_view name) { return name < "8"; }});
  EXPECT_LE(MemoryPlan(frozen, training_instructions(frozen)).floats_a_sample(), 204);
}

std::vector<float> starting_weights(const Network& network, std::uint64_t seed) {
  std::vector<float> weights(network.flat_size());
  for (const Parameter& parameter : network.parameters())
    std::ranges::copy(network.starting_values(parameter.id, seed), &weights[parameter.range.begin]);
  return weights;
}

TEST(Network, StartingWeightsFillPyTorchsRangeAndIgnoreDropout) {
  const Network network = network_of("64,relu,3", {100});
  const std::vector<float> weights = starting_weights(network, 1);
  const auto [minimum, maximum] = std::ranges::minmax(slice(std::span(weights), network.nodes()[0].flat_range));
  EXPECT_NEAR(minimum, -0.1, 1e-3);
  EXPECT_NEAR(maximum, 0.1, 1e-3);
  EXPECT_NE(weights, starting_weights(network, 2));
  EXPECT_EQ(weights, starting_weights(network_of("64,relu,dropout,3", {100}), 1));
}

struct GradientCase {
  const char* model;
  Loss loss;
  Shape input{4};
  std::vector<std::string> frozen;
};

void PrintTo(const GradientCase& given, std::ostream* out) { *out << given.model; }

class Gradients : public testing::TestWithParam<GradientCase> {
 protected:
  static constexpr std::size_t kRows = 7;
  static constexpr std::size_t kGroup = 3;
  static constexpr float kUnwritten = 1e9F;

  /// The summed loss of `rows`, whose gradients it leaves in `gradients_`.
  double run(Range rows, Write write = Write::replace) {
    if (write == Write::replace) std::ranges::fill(gradients_, kUnwritten);
    model_.run(workspace_, rows, 2, write);
    const std::span<const float> losses = model_.losses.first(rows.size() * network_.losses_per_sample());
    return std::accumulate(losses.begin(), losses.end(), 0.0);
  }

  static bool is_frozen(std::string_view name) {
    return std::ranges::any_of(GetParam().frozen, [&](const std::string& prefix) { return lies_under(name, prefix); });
  }

  template <class Visit>
  void for_each_weight(Visit visit) {
    for (const Parameter& parameter : network_.parameters()) {
      SCOPED_TRACE(parameter.name);
      for (std::size_t i = parameter.range.begin; is_learnt(parameter.role) && i < parameter.range.end; ++i) visit(i);
    }
  }

  BackendRig rig_{make_cpu_backend(1)};
  Network network_ = network_of(GetParam().model, GetParam().input,
                                {.norm_group = kGroup, .is_frozen = is_frozen, .loss{GetParam().loss}});
  NetworkRig model_{rig_, network_, kRows, 2};
  Workspace workspace_ = model_.workspace(training_instructions(network_));
  std::span<float> weights_ = model_.weights;
  std::span<float> gradients_ = model_.gradients;
};

TEST_P(Gradients, MatchFiniteDifferences) {
  constexpr float kNudge = 1e-3F;
  run({0, kRows});
  const std::vector<float> gradients(gradients_.begin(), gradients_.end());
  float largest = 0;
  for_each_weight([&](std::size_t i) {
    const float weight = weights_[i];
    weights_[i] = weight + kNudge;
    const double above = run({0, kRows});
    weights_[i] = weight - kNudge;
    const double below = run({0, kRows});
    weights_[i] = weight;
    const double slope = (above - below) / (2 * kNudge);
    EXPECT_NEAR(gradients[i], slope, 1e-3 + 2e-3 * std::abs(slope));
    largest = std::max(largest, std::abs(gradients[i]));
  });
  EXPECT_GT(largest, 0.05) << "a dead network proves nothing";
}

TEST_P(Gradients, OfTwoMicroBatchesAddUpToTheBatch) {
  const double loss = run({0, kGroup});
  const double total = loss + run({kGroup, kRows}, Write::add);
  const std::vector<float> added(gradients_.begin(), gradients_.end());
  EXPECT_NEAR(run({0, kRows}), total, 1e-5);
  for_each_weight([&](std::size_t i) { EXPECT_NEAR(gradients_[i], added[i], 1e-5); });
}

TEST_P(Gradients, OfNoRowsAreZero) {
  run({0, kRows});
  EXPECT_EQ(run({kRows, kRows}), 0);
  for_each_weight([&](std::size_t i) { EXPECT_EQ(gradients_[i], 0); });
}

INSTANTIATE_TEST_SUITE_P(
    Networks, Gradients,
    testing::Values(GradientCase{"1", Loss::mse}, GradientCase{"6,relu,7,relu,3", Loss::ce},
                    GradientCase{"6,relu,dropout:0.3,3,relu", Loss::mse},
                    GradientCase{"tanh,dropout:0.2,6,gelu,2", Loss::bce},
                    GradientCase{"relu,layernorm,9,layernorm,sigmoid,3", Loss::ce},
                    GradientCase{"residual(5,tanh,residual(5,batchnorm),4),gelu,2", Loss::bce},
                    // A sum's inputs share its gradient only where neither would change it under the other.
                    GradientCase{"5,residual(5),residual(tanh,5,relu),residual(residual(tanh,5)),relu,2", Loss::bce},
                    GradientCase{"5,residual(5,residual(5)),residual(tanh),residual(5,tanh,5)", Loss::mse},
                    GradientCase{"conv:3,tanh,conv:4:2:2,gelu,3", Loss::ce, {2, 5, 4}},
                    GradientCase{"conv:2:1,batchnorm,residual(tanh,conv:2),maxpool,avgpool,2", Loss::mse, {1, 2, 3}},
                    GradientCase{"conv:2,batchnorm,tanh,5,layernorm,4,tanh,2",
                                 Loss::mse,
                                 {1, 2, 3},
                                 {"0.weight", "1.weight", "3.bias", "4.weight", "5"}}));

TEST(Network, KeepsFrozenTensorsOutOfTheFlatBuffersAndInTheirStoredType) {
  const Network network =
      network_of("32,layernorm,16", {64},
                 {.is_frozen = [](std::string_view name) { return name < "2"; },
                  .stored_types{{"0.weight", Storage::bf16}, {"0.bias", Storage::bf16}, {"2.weight", Storage::bf16}}});
  EXPECT_EQ(network.flat_size(), 32 * 16 + 16);
  EXPECT_EQ(ParameterStore::frozen_bytes(network.parameters()), 2 * 64 * 32 + 4 * 3 * 32);
}

TEST(ActivationCheckpointing, KeepsOneValueForEachBlock) {
  const auto floats = [](std::size_t layers, bool recomputes) {
    const Network network = network_of(fmt::format("llama:layers={},heads=2,width=32,vocabulary=9", layers), {10});
    const Instructions list = training_instructions(network);
    return MemoryPlan(network, recomputes ? with_activation_checkpointing(network, list) : list).floats_a_sample();
  };
  constexpr std::size_t kBlockOutput = 10 * 32;
  EXPECT_GT(floats(40, false) - floats(20, false), 20 * kBlockOutput * 15);
  EXPECT_EQ(floats(40, true) - floats(20, true), 20 * kBlockOutput);
}

}  // namespace
}  // namespace lockstep
