#include <cstdint>

#include "support/backend_conformance.hpp"

namespace lockstep {
namespace {

constexpr UpdateRule kRules[] = {
    {.kind = UpdateKind::sgd, .step_size = 0.1F, .coupled_decay = 0.01F},
    {.kind = UpdateKind::sgd_momentum, .step_size = 0.1F, .coupled_decay = 0.01F, .momentum = 0.9F},
    {.kind = UpdateKind::sgd_nesterov, .step_size = 0.1F, .coupled_decay = 0.01F, .momentum = 0.9F},
    {.kind = UpdateKind::adam, .step_size = 0.1F, .coupled_decay = 0.01F, .stddev_scale = 3},
    {.kind = UpdateKind::adam, .step_size = 0.1F, .weight_factor = 0.99F, .stddev_scale = 3},
    {.kind = UpdateKind::ftrl, .step_size = 0.5F},
    {.kind = UpdateKind::ftrl, .step_size = 0.5F, .coupled_decay = 0.01F, .l1 = 0.3F, .l2 = 0.2F}};
constexpr GradientScaling kOpenGate{.scale = 0.25F};

struct UpdateState {
  Floats weights;
  Floats first;
  Floats second;
  bool operator==(const UpdateState&) const = default;
};

UpdateState random_state(std::size_t count) {
  UpdateState state{random_floats(count, 1), random_floats(count, 2), random_floats(count, 3)};
  for (float& square : state.second) square = std::abs(square);
  return state;
}

/// Updates `state` in runs of `run` weights.
UpdateState updated(BackendRig& rig, const UpdateRule& rule, GradientScaling scaling, const UpdateState& state,
                    const Floats& gradients, std::size_t run) {
  const std::span<float> weights = rig.put(state.weights);
  const std::span<float> first = rig.put(state.first);
  const std::span<float> second = rig.put(state.second);
  const float* const own_gradients = rig.put(gradients).data();
  const GradientScaling* const own_scaling = rig.put(std::vector{scaling}).data();
  for (std::size_t at = 0; at < weights.size(); at += run) {
    rig->run(
        op::Update{rule,
                   own_scaling,
                   {weights.subspan(at, std::min(run, weights.size() - at)), own_gradients + at,
                    rule.kind != UpdateKind::sgd ? first.data() + at : nullptr,
                    rule.kind == UpdateKind::adam || rule.kind == UpdateKind::ftrl ? second.data() + at : nullptr}});
  }
  return {rig.get(weights), rig.get(first), rig.get(second)};
}

// As TensorFlow documents ApplyFtrl.
void reference_ftrl(const UpdateRule& rule, double gradient, double& weight, double& linear, double& squares) {
  constexpr double kPower = -0.5;
  const double accumulator = 0.1 + squares;
  const double grown = accumulator + gradient * gradient;
  linear += gradient - (std::pow(grown, -kPower) - std::pow(accumulator, -kPower)) / rule.step_size * weight;
  const double quadratic = 1 / (std::pow(grown, kPower) * rule.step_size) + 2 * rule.l2;
  weight = std::abs(linear) > rule.l1 ? (std::copysign(rule.l1, linear) - linear) / quadratic : 0;
  squares = grown - 0.1;
}

void reference_update(const UpdateRule& rule, double gradient, double& weight, double& first, double& second) {
  double direction = kOpenGate.scale * gradient + rule.coupled_decay * weight;
  if (rule.kind == UpdateKind::ftrl) return reference_ftrl(rule, direction, weight, first, second);
  if (rule.kind == UpdateKind::sgd_momentum) direction = first = rule.momentum * first + direction;
  if (rule.kind == UpdateKind::sgd_nesterov) {
    first = rule.momentum * first + direction;
    direction += rule.momentum * first;
  }
  if (rule.kind == UpdateKind::adam) {
    first = 0.9 * first + 0.1 * direction;
    second = 0.999 * second + 0.001 * direction * direction;
    direction = first / (std::sqrt(second) * rule.stddev_scale + 1e-8);
  }
  weight = weight * rule.weight_factor - rule.step_size * direction;
}

TEST_P(BackendConformance, UpdatesMatchTheReference) {
  constexpr std::size_t kCount = 40'009;
  const UpdateState before = random_state(kCount);
  const Floats gradients = random_floats(kCount, 4);
  for (const UpdateRule& rule : kRules) {
    Doubles weights(before.weights.begin(), before.weights.end());
    Doubles first(before.first.begin(), before.first.end());
    Doubles second(before.second.begin(), before.second.end());
    for (std::size_t at = 0; at < kCount; ++at) {
      reference_update(rule, gradients[at], weights[at], first[at], second[at]);
    }
    const UpdateState after = updated(rig_, rule, kOpenGate, before, gradients, kCount);
    EXPECT_TRUE(are_close(after.weights, weights, 3e-7, 1e-6));
    EXPECT_TRUE(are_close(after.first, first, 3e-7, 1e-6));
    EXPECT_TRUE(are_close(after.second, second, 3e-7, 1e-6));
  }
}

TEST_P(BackendConformance, AWeightsUpdateDoesNotDependOnItsPlace) {
  constexpr std::size_t kCount = 1009;
  const UpdateState before = random_state(kCount);
  const Floats gradients = random_floats(kCount, 4);
  for (const UpdateRule& rule : kRules) {
    const UpdateState whole = updated(rig_, rule, kOpenGate, before, gradients, kCount);
    for (const std::size_t run : {1, 37}) EXPECT_TRUE(updated(rig_, rule, kOpenGate, before, gradients, run) == whole);
  }
}

GradientScaling scaling_for(BackendRig& rig, StepSums sums, float clip_norm, GradientScaling before = {}) {
  const std::span<GradientScaling> scaling = rig.put(std::vector{before});
  rig->run(op::ComputeScaling{rig.put(std::vector{sums}).data(), clip_norm, scaling.data()});
  return rig.get(scaling)[0];
}

TEST_P(BackendConformance, TheScalingTakesTheMeanAndClipsIt) {
  const StepSums sums{.loss = 7, .gradient_squares = 400, .loss_weight = 4};
  const GradientScaling scaling = scaling_for(rig_, sums, 0);
  EXPECT_FALSE(scaling.skips_update);
  EXPECT_TRUE(are_close({scaling.loss_sum, scaling.gradient_norm, scaling.scale}, {7, 5, 0.25}));
  EXPECT_FLOAT_EQ(scaling_for(rig_, sums, 6).scale, 0.25F);
  EXPECT_NEAR(scaling_for(rig_, sums, 1).scale, 0.05, 1e-7);
}

TEST_P(BackendConformance, ANonFiniteStepBlocksAllLaterUpdates) {
  const UpdateState before = random_state(37);
  for (const StepSums sums : {StepSums{kNan, 1}, StepSums{1, kNan}, StepSums{kInfinity, 1}, StepSums{1, kInfinity}}) {
    const GradientScaling scaling = scaling_for(rig_, {1, 1}, 0, scaling_for(rig_, sums, 0));
    EXPECT_TRUE(scaling.skips_update);
    for (const UpdateRule& rule : kRules)
      EXPECT_TRUE(updated(rig_, rule, scaling, before, Floats(37, 1), 37) == before);
  }
}

void check_sums(BackendRig& rig, const Floats& values) {
  Doubles expected(2);
  for (const double value : values) {
    expected[0] += value;
    expected[1] += value * value;
  }
  const std::span<const float> source = rig.put(values);
  const Matrix totals = rig.result(2, 1);
  rig->run(op::Sum{source, totals.row(0)});
  rig->run(op::SumOfSquares{source, totals.row(1)});
  EXPECT_TRUE(are_close(rig.get(totals), expected, 0, 1e-6)) << values.size();
}

TEST_P(BackendConformance, SumsMatchTheReferenceAndPassNan) {
  for (const std::size_t count : {0, 1, 17, 2049, 1'000'003}) {
    Floats values = random_floats(count, 1);
    for (float& value : values) value += 1;
    check_sums(rig_, values);
    for (const float last : {kInfinity, kNan}) {
      values.push_back(last);
      check_sums(rig_, values);
    }
  }
}

TEST_P(BackendConformance, MemoryIsZeroedAndAligned) {
  for (const std::size_t count : {1, 1000, 600'000}) {
    const Buffer buffer = rig_->allocate(count * sizeof(float));
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(buffer.floats().data()) % kCacheLineBytes, 0U);
    EXPECT_TRUE(rig_.get(buffer.floats()) == Floats(count));
  }
}

TEST_P(BackendConformance, AnUploadWaitsForEarlierCallsThatReadItsTarget) {
  const std::span<float> values = rig_.put(Floats{1, 2});
  const Matrix total = rig_.result(1, 1);
  rig_->run(op::Sum{values, total.data});
  rig_->upload(std::as_writable_bytes(values),
               [](std::span<std::byte> host) { std::memset(host.data(), 0, host.size()); });
  EXPECT_EQ(rig_.get(total), Floats{3});
  EXPECT_EQ(rig_.get(values), Floats(2));
}

}  // namespace
}  // namespace lockstep
