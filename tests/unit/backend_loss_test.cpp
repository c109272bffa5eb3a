#include <algorithm>

#include "support/backend_conformance.hpp"

namespace lockstep {
namespace {

constexpr Loss kLosses[] = {Loss::ce, Loss::bce, Loss::mse};

struct LossCase {
  Loss kind;
  std::size_t rows;
  std::size_t columns;
  Floats outputs;
  Floats targets;
  float smoothing = 0;
};

LossCase random_case(Loss kind, std::size_t rows, std::size_t columns, float scale) {
  LossCase c{kind, rows, columns, random_floats(rows * columns, 1, scale),
             random_floats(kind == Loss::ce ? rows : rows * columns, 2)};
  for (float& target : c.targets) {
    if (kind == Loss::ce) target = std::floor((target + 1) / 2 * static_cast<float>(columns));
    if (kind == Loss::bce) target = std::clamp(target + 0.5F, 0.0F, 1.0F);
  }
  return c;
}

double cross_entropy_reference(std::span<const float> logits, std::size_t label, double smoothing, Doubles& gradient) {
  const double largest = *std::max_element(logits.begin(), logits.end());
  double total = 0;
  for (const double logit : logits) total += std::exp(logit - largest);
  double loss = 0;
  for (std::size_t at = 0; at < logits.size(); ++at) {
    const double target = (at == label ? 1 - smoothing : 0) + smoothing / static_cast<double>(logits.size());
    gradient.push_back(std::exp(logits[at] - largest) / total - target);
    if (target > 0) loss += target * (std::log(total) + largest - logits[at]);
  }
  return loss;
}

double softplus(double x) { return x > 50 ? x : std::log1p(std::exp(x)); }

double row_reference(const LossCase& c, std::size_t row, Doubles& gradient) {
  const std::span<const float> outputs(&c.outputs[row * c.columns], c.columns);
  if (c.kind == Loss::ce)
    return cross_entropy_reference(outputs, static_cast<std::size_t>(c.targets[row]), c.smoothing, gradient);
  const auto count = static_cast<double>(c.columns);
  double total = 0;
  for (std::size_t at = 0; at < c.columns; ++at) {
    const double x = outputs[at];
    const double t = c.targets[row * c.columns + at];
    total += c.kind == Loss::bce ? t * softplus(-x) + (1 - t) * softplus(x) : (x - t) * (x - t);
    gradient.push_back((c.kind == Loss::bce ? 1 / (1 + std::exp(-x)) - t : 2 * (x - t)) / count);
  }
  return total / count;
}

Floats row_losses(BackendRig& rig, const LossCase& c, Matrix gradient) {
  const Matrix losses = rig.result(c.rows, 1);
  op::Targets targets{.values = rig.put(c.targets).data()};
  if (c.kind == Loss::ce)
    targets = {.classes = rig.put(std::vector<std::int32_t>(c.targets.begin(), c.targets.end())).data()};
  rig->run(op::ComputeLoss{c.kind, rig.put(c.outputs, c.rows, c.columns), targets, losses.data, gradient, c.smoothing});
  return rig.get(losses);
}

void check_loss(BackendRig& rig, const LossCase& c) {
  SCOPED_TRACE(testing::Message() << kLossNames[static_cast<int>(c.kind)] << ' ' << c.rows << " x " << c.columns);
  Doubles expected_losses;
  Doubles expected_gradient;
  for (std::size_t row = 0; row < c.rows; ++row) expected_losses.push_back(row_reference(c, row, expected_gradient));
  const Matrix gradient = rig.result(c.rows, c.columns);
  EXPECT_TRUE(are_close(row_losses(rig, c, gradient), expected_losses));
  EXPECT_TRUE(are_close(rig.get(gradient), expected_gradient));
  EXPECT_TRUE(are_close(row_losses(rig, c, {}), expected_losses));
}

TEST_P(BackendConformance, LossesAndTheirGradientsMatchTheReference) {
  constexpr std::pair<std::size_t, std::size_t> kShapes[] = {{0, 3},  {1, 1},    {2111, 1}, {7, 10},
                                                             {5, 16}, {67, 101}, {2, 2056}, {2, 4099}};
  for (const Loss kind : kLosses) {
    for (const auto& [rows, columns] : kShapes) check_loss(rig_, random_case(kind, rows, columns, 8));
  }
}

TEST_P(BackendConformance, SmoothingSpreadsATargetOverAllClasses) {
  for (const std::size_t columns : {2, 16, 101, 2056}) {
    LossCase c = random_case(Loss::ce, 9, columns, 8);
    c.smoothing = 0.2F;
    check_loss(rig_, c);
  }
}

TEST_P(BackendConformance, LossesAreStableForLargeLogits) {
  for (const float scale : {100.0F, 1e4F, 1e30F}) {
    check_loss(rig_, random_case(Loss::ce, 50, 19, scale));
    check_loss(rig_, random_case(Loss::bce, 50, 1, scale));
    check_loss(rig_, random_case(Loss::bce, 50, 19, scale));
  }
  check_loss(rig_, {Loss::ce, 1, 3, {-1000, -1001, -1002}, {1}});
  check_loss(rig_, {Loss::ce, 1, 3, {1, -kInfinity, 2}, {0}});
}

TEST_P(BackendConformance, NanPassesThroughALossInItsOwnRow) {
  for (const Loss kind : kLosses) {
    for (const std::size_t at : {0, 7, 18}) {
      LossCase c = random_case(kind, 3, 19, 2);
      c.outputs[at] = kNan;
      check_loss(rig_, c);
    }
  }
}

TEST_P(BackendConformance, AnInfiniteOutputGivesALossThatIsNotFinite) {
  for (const Loss kind : kLosses) {
    LossCase c = random_case(kind, 1, 3, 2);
    c.outputs[1] = kInfinity;
    EXPECT_FALSE(std::isfinite(row_losses(rig_, c, {})[0]));
  }
}

TEST_P(BackendConformance, AnIgnoredTargetHasNoLossAndNoGradient) {
  const Matrix gradient = rig_.result(2, 2);
  EXPECT_TRUE(are_close(row_losses(rig_, {Loss::ce, 2, 2, Floats(4), {-100, 1}}, gradient), {0, std::log(2)}));
  EXPECT_EQ(rig_.get(gradient), (Floats{0, 0, 0.5, -0.5}));
}

TEST_P(BackendConformance, ATargetThatIsNoClassGivesNan) {
  const LossCase c{Loss::ce, 3, 2, Floats(6), {-1, 2, 1e9}};
  EXPECT_TRUE(are_close(row_losses(rig_, c, rig_.result(3, 2)), Doubles(3, kNan)));
}

}  // namespace
}  // namespace lockstep
