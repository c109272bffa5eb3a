#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "backend/cpu/cpu_backend.hpp"
#include "comm/known_answer.hpp"
#include "optim/optimizer.hpp"
#include "optim/schedule.hpp"
#include "report/auc.hpp"
#include "report/median.hpp"

namespace lockstep {
namespace {

void expect_rates(ScheduleKind schedule, std::uint64_t warmup, const std::vector<double>& rates) {
  const OptimizerOptions options{.learning_rate = 4, .schedule = schedule, .warmup_steps = warmup};
  for (std::size_t step = 0; step < rates.size(); ++step) {
    EXPECT_NEAR(learning_rate_at(options, step, {rates.size()}), rates[step], 1e-12) << "step " << step;
  }
}

TEST(Schedule, WarmsUpAndThenFollowsItsCourse) {
  expect_rates(ScheduleKind::constant, 0, {4, 4, 4});
  expect_rates(ScheduleKind::constant, 2, {2, 4, 4});
  expect_rates(ScheduleKind::linear, 0, {4, 3, 2, 1});
  expect_rates(ScheduleKind::linear, 2, {2, 4, 4, 2});
  expect_rates(ScheduleKind::cosine, 0, {4, 3, 1});
  expect_rates(ScheduleKind::cosine, 2, {2, 4, 4, 3, 1});
  expect_rates(ScheduleKind::cosine, 0, {4});
}

TEST(Schedule, AWarmUpMayFillOrOutlastTheRun) {
  expect_rates(ScheduleKind::cosine, 2, {2, 4});
  expect_rates(ScheduleKind::linear, 4, {1, 2});
}

constexpr std::size_t kWeights = 203;

// Weights of 1 after some steps by one optimizer for each owner.
std::vector<float> updated(const OptimizerOptions& options, const std::vector<std::vector<Range>>& owners,
                           const GradientScaling& scaling = {.scale = 0.5F}) {
  const std::unique_ptr<Backend> backend = make_cpu_backend(1);
  std::vector<float> weights(kWeights, 1);
  std::vector<float> gradients(kWeights);
  for (const std::vector<Range>& ranges : owners) {
    std::vector<OwnedRun> owned;
    for (const Range range : ranges)
      owned.push_back({range, weights.data() + range.begin, gradients.data() + range.begin});
    Optimizer optimizer(options, std::array{ParameterRun{{0, kWeights}}}, owned, *backend);
    for (std::uint64_t step = 0; step < 4; ++step) {
      for (std::size_t i = 0; i < kWeights; ++i) gradients[i] = RandomKey{step}.uniform(i) + 0.1F;
      optimizer.update(step, 0.1, &scaling, owned);
    }
  }
  return weights;
}

const auto kOptimizers =
    std::to_array<OptimizerOptions>({{.kind = OptimizerKind::sgd},
                                     {.kind = OptimizerKind::sgd, .momentum = 0.9, .weight_decay = 0.1},
                                     {.kind = OptimizerKind::adam, .weight_decay = 0.1},
                                     {.kind = OptimizerKind::adamw}});

TEST(Optimizer, SeveralOwnersGiveTheBitsOfOne) {
  for (const OptimizerOptions& options : kOptimizers) {
    const std::vector<float> whole = updated(options, {{{0, kWeights}}});
    EXPECT_LT(std::ranges::max(whole), 1);
    EXPECT_EQ(updated(options, {{{0, 3}, {50, 50}, {67, 130}}, {}, {{3, 67}, {130, kWeights}}}), whole);
  }
}

TEST(Optimizer, WritesOnlyWhatItOwnsAndNothingAfterANonFiniteStep) {
  for (const OptimizerOptions& options : kOptimizers) {
    const std::vector<float> weights = updated(options, {{{5, 38}}});
    for (std::size_t i = 0; i < kWeights; ++i) EXPECT_EQ(weights[i] != 1, i >= 5 && i < 38) << i;
    EXPECT_EQ(updated(options, {{{0, kWeights}}}, {.scale = 1, .skips_update = true}), std::vector<float>(kWeights, 1));
  }
}

TEST(RunningMedian, IsExactUpToItsCapacity) {
  RunningMedian median(4);
  EXPECT_FALSE(median.median());
  for (const auto& [value, expected] : {std::pair{9, 9}, {1, 5}, {3, 3}, {5, 4}}) {
    median.add(value);
    EXPECT_EQ(median.median(), expected);
  }
}

TEST(RunningMedian, SamplesEarlyAndLateValuesAlike) {
  RunningMedian median(1000);
  for (int value = 0; value < 100'000; ++value) median.add(value);
  EXPECT_NEAR(median.median().value(), 50'000, 5000);
}

TEST(Auc, MatchesCountingEveryPair) {
  std::mt19937 random(1);
  const auto scores = [&] {
    std::vector<float> values(1 + random() % 20);
    for (float& value : values) value = static_cast<float>(random() % 9) - 4;  // Few values, for many ties.
    return values;
  };
  for (int round = 0; round < 200; ++round) {
    const std::vector<float> negatives = scores();
    const std::vector<float> positives = scores();
    double wins = 0;
    for (const float negative : negatives) {
      for (const float positive : positives)
        wins += positive == negative ? 0.5 : static_cast<double>(positive > negative);
    }
    const auto pairs = static_cast<double>(negatives.size() * positives.size());
    ASSERT_NEAR(roc_auc(negatives, positives).value(), wins / pairs, 1e-12);
  }
  EXPECT_FALSE(roc_auc({}, {1}));
  EXPECT_FALSE(roc_auc({1}, {}));
}

constexpr std::size_t kElements = 1500;

// The reduction, in the type itself, of the inputs of the first `contributors` among `ranks`.
std::vector<std::byte> reduced(DataType type, ReduceOp op, int ranks, int contributors) {
  std::vector<std::byte> result(kElements * size_of(type));
  std::vector<std::byte> input(result.size());
  KnownAnswer(type, op, 0, ranks).fill(result);
  for (int rank = 1; rank < contributors; ++rank) {
    KnownAnswer(type, op, rank, ranks).fill(input);
    combine(type, op, result.data(), input.data(), result.data(), kElements);
  }
  complete_reduction(type, op, result.data(), kElements, ranks);
  return result;
}

template <class Check>
void for_each_type_and_op(Check check) {
  for (std::size_t type = 0; type < kDataTypeNames.size(); ++type) {
    for (std::size_t op = 0; op < kReduceOpNames.size(); ++op) {
      SCOPED_TRACE(testing::Message() << kDataTypeNames[type] << ' ' << kReduceOpNames[op]);
      check(static_cast<DataType>(type), static_cast<ReduceOp>(op));
    }
  }
}

TEST(KnownAnswer, AcceptsARightReduction) {
  for_each_type_and_op([](DataType type, ReduceOp op) {
    for (const int ranks : {1, 3, 37}) {
      const KnownAnswer known(type, op, 0, ranks);
      const std::vector<std::byte> result = reduced(type, op, ranks, ranks);
      EXPECT_EQ(known.count_wrong(result), 0);
      EXPECT_EQ(known.count_wrong(std::span(result).subspan(7 * size_of(type)), 7), 0);
    }
  });
}

TEST(KnownAnswer, CatchesAMissingRankAShiftAndOneUnwrittenElement) {
  for_each_type_and_op([](DataType type, ReduceOp op) {
    const KnownAnswer known(type, op, 0, 3);
    EXPECT_GT(known.count_wrong(reduced(type, op, 3, 2)), kElements / 10);
    std::vector<std::byte> result = reduced(type, op, 3, 3);
    EXPECT_GT(known.count_wrong(result, 16), kElements / 10);
    std::ranges::fill(std::span(result).last(size_of(type)), std::byte{0xff});
    EXPECT_EQ(known.count_wrong(result), 1);
  });
}

// KnownAnswer itself relies on `combine`, so that is held to plain numbers.
TEST(Reduction, CombinesByEachOperation) {
  for (const auto& [op, expected] : {std::pair{ReduceOp::sum, 4.0},
                                     {ReduceOp::prod, -12.0},
                                     {ReduceOp::max, 6.0},
                                     {ReduceOp::min, -2.0},
                                     {ReduceOp::avg, 2.0}}) {
    double result = 6;
    const double other = -2;
    combine(DataType::float64, op, &result, &other, &result, 1);
    complete_reduction(DataType::float64, op, &result, 1, 2);
    EXPECT_EQ(result, expected);
  }
}

}  // namespace
}  // namespace lockstep
