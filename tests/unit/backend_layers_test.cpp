#include <numbers>

#include "support/backend_conformance.hpp"

namespace lockstep {
namespace {

constexpr Activation kActivations[] = {Activation::relu,    Activation::gelu, Activation::tanh,
                                       Activation::sigmoid, Activation::silu, Activation::gelu_tanh};

struct Point {
  double value;
  double slope;
};

Point reference(Activation kind, double x) {
  const double cdf = std::erfc(-x / std::numbers::sqrt2) / 2;
  const double logistic = 1 / (1 + std::exp(-x));
  switch (kind) {
    case Activation::relu:
      return x <= 0 ? Point{0, 0} : Point{x, 1};
    case Activation::gelu:
      return {x * cdf, cdf + x * std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi)};
    case Activation::tanh:
      return {std::tanh(x), 1 - std::tanh(x) * std::tanh(x)};
    case Activation::silu:
      return {x * logistic, logistic + x * logistic * (1 - logistic)};
    case Activation::gelu_tanh: {
      const double scale = std::sqrt(2 / std::numbers::pi);
      const double bent = std::tanh(scale * (x + 0.044715 * x * x * x));
      return {x * (1 + bent) / 2, (1 + bent + x * (1 - bent * bent) * scale * (1 + 3 * 0.044715 * x * x)) / 2};
    }
    case Activation::sigmoid:
      break;
  }
  return {logistic, logistic * (1 - logistic)};
}

Floats activated(BackendRig& rig, Activation kind, const Floats& input) {
  const Matrix output = rig.result(input.size(), 1);
  rig->run(op::Activate{kind, rig.put(input, input.size(), 1), output});
  return rig.get(output);
}

void check_activation(BackendRig& rig, Activation kind, const Floats& input, const Floats& output_gradient) {
  SCOPED_TRACE(static_cast<int>(kind));
  const std::size_t rows = input.size();
  const Floats output = activated(rig, kind, input);
  const Matrix gradient = rig.result(rows, 1);
  rig->run(op::ActivationGradient{kind, rig.put(input, rows, 1), rig.put(output, rows, 1),
                                  rig.put(output_gradient, rows, 1), gradient});
  Doubles values;
  Doubles gradients;
  for (std::size_t at = 0; at < rows; ++at) {
    const Point point = reference(kind, input[at]);
    values.push_back(point.value);
    gradients.push_back(point.slope * output_gradient[at]);
  }
  EXPECT_TRUE(are_close(output, values));
  EXPECT_TRUE(are_close(rig.get(gradient), gradients));
}

TEST_P(BackendConformance, ActivationsAndTheirGradientsMatchTheReference) {
  for (const Activation kind : kActivations) {
    for (const std::size_t count : {0, 1, 17, 40'009}) {
      check_activation(rig_, kind, random_floats(count, 1, 12), random_floats(count, 2));
    }
  }
}

TEST_P(BackendConformance, ActivationsHandleExtremesAndPassNan) {
  const Floats input = {0, 1e-20F, 89, -89, 1e4F, -1e4F, 1e30F, -1e30F, kInfinity, -kInfinity, kNan};
  for (const Activation kind : kActivations) {
    check_activation(rig_, kind, input, Floats(input.size(), 1));
    check_activation(rig_, kind, {0.5F}, {kNan});
  }
}

TEST_P(BackendConformance, AnActivationsBitsDoNotDependOnPosition) {
  const Floats input = random_floats(101, 1, 4);
  for (const Activation kind : kActivations) {
    const Floats together = activated(rig_, kind, input);
    for (std::size_t at = 0; at < input.size(); ++at) EXPECT_EQ(activated(rig_, kind, {input[at]})[0], together[at]);
  }
}

TEST_P(BackendConformance, DropoutFollowsItsMaskAndPassesNan) {
  constexpr std::size_t kColumns = 67;
  const DropoutMask mask{dropout_key(1, 2, 3), 0.3F, 5};
  for (const std::size_t rows : {0, 1, 211}) {
    Floats input = random_floats(rows * kColumns, 1);
    for (std::size_t at = 0; at < input.size(); at += 7) input[at] = kNan;
    const Matrix output = rig_.result(rows, kColumns);
    rig_->run(op::Dropout{mask, rig_.put(input, rows, kColumns), output});
    Doubles expected;
    for (std::size_t at = 0; at < input.size(); ++at) {
      expected.push_back(input[at] * (mask.key.uniform(5 * kColumns + at) < 0.3F ? 0 : 1 / 0.7));
    }
    EXPECT_TRUE(are_close(rig_.get(output), expected));
  }
}

TEST_P(BackendConformance, ArgMaxTakesTheFirstOfTheLargest) {
  Floats values(3 * 300, -2);
  values[299] = values[300 + 41] = values[300 + 270] = -1;
  const Matrix places = rig_.result(3, 1);
  rig_->run(op::ArgMax{rig_.put(values, 3, 300), places.data});
  EXPECT_EQ(rig_.get(places), Floats({299, 41, 0}));
}

TEST_P(BackendConformance, AddSumsOrCopiesAndMayRectify) {
  const Matrix left = rig_.put({1, -2, kNan, -4}, 2, 2);
  const Matrix right = rig_.put({1, 1, 1, 5}, 2, 2);
  const Matrix output = rig_.result(2, 2);
  rig_->run(op::Add{left, {}, Fused::nothing, output});
  EXPECT_TRUE(are_close(rig_.get(output), {1, -2, kNan, -4}));
  rig_->run(op::Add{left, right, Fused::relu, output});
  EXPECT_TRUE(are_close(rig_.get(output), {2, 0, kNan, 1}));
  rig_->run(op::Add{left, right, Fused::nothing, left});
  EXPECT_TRUE(are_close(rig_.get(left), {2, -1, kNan, 1}));
}

TEST_P(BackendConformance, TransposeTurnsEachRow) {
  for (const auto& [outer, inner] : {std::pair<std::size_t, std::size_t>{2, 3}, {49, 64}, {35, 17}, {1, 5}}) {
    const Floats input = random_floats(3 * outer * inner, 1);
    Doubles expected;
    for (std::size_t at = 0; at < input.size(); ++at) {
      const std::size_t within = at % (outer * inner);
      expected.push_back(input[at - within + within % outer * inner + within / outer]);
    }
    const Matrix output = rig_.result(3, outer * inner);
    rig_->run(op::Transpose{rig_.put(input, 3, outer * inner), inner, output});
    EXPECT_TRUE(are_close(rig_.get(output), expected, 0, 0));
  }
}

struct NormCase {
  std::size_t rows;
  std::size_t columns;
  Floats input = random_floats(rows * columns, 1, 3);
  Floats weight = random_floats(columns, 2);
  Floats bias = random_floats(columns, 3);
  Floats output_gradient = random_floats(rows * columns, 4);
};

struct NormReference {
  Doubles output;
  Doubles input_gradient;
  Doubles weight_gradient;
  Doubles bias_gradient;

  explicit NormReference(const NormCase& c) : weight_gradient(c.columns), bias_gradient(c.columns) {
    for (std::size_t row = 0; row < c.rows; ++row) {
      add_row(c, &c.input[row * c.columns], &c.output_gradient[row * c.columns]);
    }
  }

  void add_row(const NormCase& c, const float* x, const float* dy) {
    const auto mean_of = [&](const auto& term) {
      double total = 0;
      for (std::size_t at = 0; at < c.columns; ++at) total += term(at);
      return total / static_cast<double>(c.columns);
    };
    const double mean = mean_of([&](std::size_t at) { return x[at]; });
    const double stddev = std::sqrt(mean_of([&](std::size_t at) { return std::pow(x[at] - mean, 2); }) + 1e-5);
    const auto normal = [&](std::size_t at) { return (x[at] - mean) / stddev; };
    const auto weighted = [&](std::size_t at) { return double{dy[at]} * c.weight[at]; };
    const double through_mean = mean_of(weighted);
    const double through_variance = mean_of([&](std::size_t at) { return weighted(at) * normal(at); });
    for (std::size_t at = 0; at < c.columns; ++at) {
      output.push_back(normal(at) * c.weight[at] + c.bias[at]);
      input_gradient.push_back((weighted(at) - through_mean - normal(at) * through_variance) / stddev);
      weight_gradient[at] += dy[at] * normal(at);
      bias_gradient[at] += dy[at];
    }
  }
};

void check_layer_norm(BackendRig& rig, const NormCase& c, double tolerance = 1e-6) {
  SCOPED_TRACE(testing::Message() << c.rows << " x " << c.columns);
  const NormReference expected(c);
  const Matrix input = rig.put(c.input, c.rows, c.columns);
  const float* const weight = rig.put(c.weight).data();
  const Matrix output = rig.result(c.rows, c.columns);
  rig->run(op::LayerNorm{input, {weight, rig.put(c.bias).data()}, output});
  EXPECT_TRUE(are_close(rig.get(output), expected.output, tolerance));

  const Matrix input_gradient = rig.result(c.rows, c.columns);
  const Matrix weight_gradient = rig.result(1, c.columns);
  const Matrix bias_gradient = rig.result(1, c.columns);
  for (double count = 1;
       const auto& [wanted, write] : {std::pair(input_gradient, Write::replace), {Matrix{}, Write::add}}) {
    rig->run(op::LayerNormGradients{input,
                                    weight,
                                    rig.put(c.output_gradient, c.rows, c.columns),
                                    {weight_gradient.data, bias_gradient.data},
                                    wanted,
                                    write});
    const double sum_tolerance = count * tolerance * static_cast<double>(c.rows);
    EXPECT_TRUE(are_close(rig.get(weight_gradient), times(expected.weight_gradient, count), sum_tolerance));
    EXPECT_TRUE(are_close(rig.get(bias_gradient), times(expected.bias_gradient, count++), sum_tolerance));
  }
  EXPECT_TRUE(are_close(rig.get(input_gradient), expected.input_gradient, tolerance));
  const Matrix output_gradient = rig.put(c.output_gradient, c.rows, c.columns);
  rig->run(op::LayerNormGradients{input, weight, output_gradient, {}, input_gradient, Write::replace, Write::add});
  EXPECT_TRUE(are_close(rig.get(input_gradient), times(expected.input_gradient, 2), 2 * tolerance));
}

TEST_P(BackendConformance, LayerNormAndItsGradientsMatchTheReference) {
  for (const NormCase& c :
       {NormCase{0, 5}, NormCase{3, 1}, NormCase{1, 16}, NormCase{5, 7}, NormCase{101, 203}, NormCase{2100, 24}}) {
    check_layer_norm(rig_, c);
  }
}

TEST_P(BackendConformance, LayerNormKeepsASmallVarianceBesideALargeMean) {
  NormCase c{3, 37};
  for (float& value : c.input) value += 5000;
  check_layer_norm(rig_, c, 2e-3);
}

TEST_P(BackendConformance, NanPassesThroughLayerNorm) {
  NormCase c{3, 21};
  c.input[20] = kNan;
  check_layer_norm(rig_, c);
}

}  // namespace
}  // namespace lockstep
