#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/cpu/cpu_backend.hpp"
#include "nn/workspace.hpp"
#include "support/helpers.hpp"

namespace lockstep {
namespace {

TEST(ModelSpec, ReadsWhatPeopleType) {
  const ModelSpec model = parse_model(" 256 , ReLU,Dropout : .25,LayerNorm,dropout,10,tanh,");
  EXPECT_EQ(model.text(), "256,relu,dropout:0.25,layernorm,dropout:0.5,10,tanh");
  EXPECT_EQ(parse_model(model.text()).text(), model.text());
  EXPECT_EQ(model.outputs(), 10);
  EXPECT_EQ(default_model(3).text(), "128,relu,3");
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
  std::string deep;
  for (int layer = 0; layer <= 10'000; ++layer) deep += "1,";
  refused(deep, "10,000 layers");
}

TEST(ModelSpec, AFinalSigmoidFitsOnlyMse) {
  const ModelSpec model = parse_model("8,sigmoid,1,sigmoid");
  for (const Loss loss : {Loss::ce, Loss::bce}) {
    expect_refusal([&] { check_fits_loss(model, loss); }, "use --model 8,sigmoid,1");
  }
  EXPECT_NO_THROW(check_fits_loss(model, Loss::mse));
}

TEST(Network, NamesAndShapesTensorsAsPyTorchDoes) {
  const Network network(parse_model("dropout,5,relu,3,layernorm,2"), 7);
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
  EXPECT_EQ(network.stages()[2].name, "layer 3 (dense, 3 wide)");
}

TEST(Network, FusesOnlyAReluBetweenDenseLayers) {
  EXPECT_EQ(Network(parse_model("4,relu,4,relu,2"), 3).stages().size(), 3);
  EXPECT_EQ(Network(parse_model("relu,4,relu,dropout,2,relu"), 3).stages().size(), 6);
}

std::vector<float> starting_weights(const Network& network, std::uint64_t seed) {
  std::vector<float> weights(network.flat_size());
  network.initialize(seed, weights);
  return weights;
}

TEST(Network, StartingWeightsFillPyTorchsRangeAndIgnoreDropout) {
  const Network network(parse_model("64,relu,3"), 100);
  const std::vector<float> weights = starting_weights(network, 1);
  const auto [least, most] = std::ranges::minmax(slice(std::span(weights), network.stages()[0].parameters));
  EXPECT_NEAR(least, -0.1, 1e-3);
  EXPECT_NEAR(most, 0.1, 1e-3);
  EXPECT_EQ(weights.back(), 0) << "padding";
  EXPECT_NE(weights, starting_weights(network, 2));
  EXPECT_EQ(weights, starting_weights(Network(parse_model("64,relu,dropout,3"), 100), 1));
}

struct GradientCase {
  const char* model;
  Loss loss;
};

void PrintTo(const GradientCase& given, std::ostream* out) { *out << given.model; }

class Gradients : public testing::TestWithParam<GradientCase> {
 protected:
  static constexpr std::size_t kRows = 5;
  static constexpr std::size_t kFeatures = 4;
  static constexpr float kUnwritten = 1e9F;

  Gradients() {
    const RandomKey key{3};
    for (std::size_t i = 0; i < kRows * kFeatures; ++i) inputs_.push_back(4 * key.uniform(i) - 2);
    for (std::size_t i = 0; i < kRows * target_columns_; ++i) targets_.push_back(i % 3 == 0 ? 1 : 0);
  }

  /// The summed loss of `rows`, whose gradients it leaves in `gradients_`.
  double run(Range rows) {
    gradients_.assign(weights_.size(), kUnwritten);
    const Pass pass{*backend_, weights_.data(), gradients_.data(), 7, 2, rows.begin};
    PassListener nobody;
    workspace_.forward(pass, {inputs_.data() + rows.begin * kFeatures, rows.size(), kFeatures}, GetParam().loss,
                       {targets_.data() + rows.begin * target_columns_, rows.size(), target_columns_}, nobody);
    workspace_.backward(pass, nobody);
    return std::accumulate(workspace_.row_losses().begin(), workspace_.row_losses().end(), 0.0);
  }

  template <class Visit>
  void for_each_weight(Visit visit) {
    for (const Parameter& parameter : network_.parameters()) {
      SCOPED_TRACE(parameter.name);
      for (std::size_t i = parameter.range.begin; i < parameter.range.end; ++i) visit(i);
    }
  }

  std::unique_ptr<Backend> backend_ = make_cpu_backend(1);
  MemoryBudget memory_{1e9};
  Network network_{parse_model(GetParam().model), kFeatures};
  Workspace workspace_{network_, *backend_, kRows, Workspace::Use::training, memory_};
  std::size_t target_columns_ = GetParam().loss == Loss::ce ? 1 : network_.outputs();
  std::vector<float> weights_ = starting_weights(network_, 5);
  std::vector<float> inputs_, targets_, gradients_;
};

TEST_P(Gradients, MatchFiniteDifferences) {
  constexpr float kNudge = 1e-3F;
  run({0, kRows});
  const std::vector<float> gradients = gradients_;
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

TEST_P(Gradients, OfTwoSlicesAddUpToTheBatch) {
  const double first_loss = run({0, 2});
  const std::vector<float> first = gradients_;
  const double second_loss = run({2, kRows});
  const std::vector<float> second = gradients_;
  EXPECT_NEAR(run({0, kRows}), first_loss + second_loss, 1e-5);
  for_each_weight([&](std::size_t i) { EXPECT_NEAR(gradients_[i], first[i] + second[i], 1e-5); });
}

TEST_P(Gradients, OfNoRowsAreZero) {
  run({0, kRows});
  EXPECT_EQ(run({kRows, kRows}), 0);
  for_each_weight([&](std::size_t i) { EXPECT_EQ(gradients_[i], 0); });
}

INSTANTIATE_TEST_SUITE_P(Networks, Gradients,
                         testing::Values(GradientCase{"1", Loss::mse}, GradientCase{"6,relu,7,relu,3", Loss::ce},
                                         GradientCase{"6,relu,dropout:0.3,3,relu", Loss::mse},
                                         GradientCase{"tanh,dropout:0.2,6,gelu,2", Loss::bce},
                                         GradientCase{"relu,layernorm,9,layernorm,sigmoid,3", Loss::ce}));

}  // namespace
}  // namespace lockstep
