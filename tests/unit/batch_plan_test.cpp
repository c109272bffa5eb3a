#include "data/batch_plan.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <map>
#include <numeric>
#include <set>

#include "kernels/random.hpp"
#include "support/helpers.hpp"

namespace lockstep {
namespace {

std::vector<RowId> order_of(const BatchPlan& plan, std::uint64_t epoch) {
  std::vector<RowId> ids(plan.rows());
  plan.row_ids(epoch, {0, ids.size()}, ids);
  return ids;
}

std::vector<RowId> file_order(std::uint64_t rows) {
  std::vector<RowId> ids(rows);
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

// Pearson's statistic for cells that should be equally full, in standard deviations above its mean.
template <class Cell>
double unevenness(const std::map<Cell, int>& counts, double cells, double draws) {
  double statistic = -draws;
  for (const auto& [cell, count] : counts) statistic += count * (count * cells / draws);
  return (statistic - (cells - 1)) / std::sqrt(2 * (cells - 1));
}

TEST(BatchPlan, VisitsEachRowOnceInAnOrderThatIgnoresBatchAndRanks) {
  for (std::uint64_t trial = 0; trial < 500; ++trial) {
    const RandomKey draw = RandomKey{2}.fork(trial);
    const std::uint64_t rows = trial < 70 ? trial + 1 : 1 + draw.bits(0) % 3000;
    const std::size_t ranks = 1 + draw.bits(1) % 9;
    const std::uint64_t epoch = draw.bits(2) % 1000;
    const BatchPlan plan(rows, 1 + draw.bits(3) % 200, draw.bits(4), true);

    std::vector<RowId> seen;
    for (std::uint64_t step = epoch * plan.steps_per_epoch(); plan.batch(step).epoch == epoch; ++step) {
      ASSERT_EQ(plan.samples_before(step), epoch * rows + seen.size());
      ASSERT_FALSE(plan.batch(step).places.empty());
      for (std::size_t rank = 0; rank < ranks; ++rank) {
        const Range places = part_of(plan.batch(step).places, rank, ranks);
        std::vector<RowId> ids(places.size());
        plan.row_ids(epoch, places, ids);
        seen.insert(seen.end(), ids.begin(), ids.end());
      }
    }
    ASSERT_EQ(seen, order_of(BatchPlan(rows, 1, draw.bits(4), true), epoch));
    std::ranges::sort(seen);
    ASSERT_EQ(seen, file_order(rows));
  }
}

TEST(BatchPlan, SeedAndEpochEachChangeTheOrderUnlessShufflingIsOff) {
  std::set<std::vector<RowId>> orders;
  for (std::uint64_t index = 0; index < 25; ++index)
    orders.insert(order_of(BatchPlan(50, 8, index / 5, true), index % 5));
  EXPECT_EQ(orders.size(), 25);
  EXPECT_EQ(order_of(BatchPlan(50, 8, 3, false), 2), file_order(50));
}

TEST(BatchPlan, MakesEveryOrderOfAFewRowsEquallyLikely) {
  constexpr int kEpochs = 20'000;
  double orders = 1;
  for (std::uint64_t rows = 2; rows <= 7; ++rows) {
    orders *= static_cast<double>(rows);
    std::map<std::vector<RowId>, int> counts;
    for (int epoch = 0; epoch < kEpochs; ++epoch) ++counts[order_of(BatchPlan(rows, 1, 0, true), epoch)];
    EXPECT_LT(unevenness(counts, orders, kEpochs), 5) << rows << " rows";
  }
}

TEST(BatchPlan, KeepsNoTraceOfTheDistanceBetweenPlaces) {
  constexpr int kEpochs = 30'000;
  for (const std::uint64_t rows : {9, 17, 100, 1024, 1025}) {
    for (const std::size_t distance : {1, 4, 8, 32}) {
      if (distance >= rows) continue;
      const BatchPlan plan(rows, 1, 0, true);
      std::map<RowId, int> counts;
      for (int epoch = 0; epoch < kEpochs; ++epoch) {
        RowId first = 0;
        RowId second = 0;
        plan.row_ids(epoch, {0, 1}, {&first, 1});
        plan.row_ids(epoch, {distance, distance + 1}, {&second, 1});
        ++counts[(second + rows - first) % rows];
      }
      EXPECT_LT(unevenness(counts, static_cast<double>(rows - 1), kEpochs), 5) << rows << " rows, " << distance;
    }
  }
}

TEST(BatchPlan, TakesTheLargestSizesAndRefusesZero) {
  constexpr std::uint64_t kHuge = std::numeric_limits<std::uint64_t>::max();
  const BatchPlan one_batch(10, kHuge, 0, true);
  EXPECT_EQ(one_batch.steps_per_epoch(), 1);
  EXPECT_EQ(one_batch.batch(3).places, (Range{0, 10}));
  EXPECT_EQ(one_batch.samples_before(3), 30);

  const BatchPlan many_rows(kHuge, kHuge - 100, 0, true);
  std::vector<RowId> ids(100);
  ASSERT_EQ(many_rows.batch(1).places, (Range{kHuge - 100, kHuge}));
  many_rows.row_ids(0, many_rows.batch(1).places, ids);
  EXPECT_EQ(std::set(ids.begin(), ids.end()).size(), 100);

  expect_refusal([] { BatchPlan(10, 0, 0, true); }, "--batch-size");
}

}  // namespace
}  // namespace lockstep
