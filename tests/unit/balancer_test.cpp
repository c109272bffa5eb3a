#include "train/balancer.hpp"

#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "kernels/random.hpp"
#include "train/dealing.hpp"

namespace lockstep {
namespace {

/// Ranks whose steps take about 10 ms at the even cut and a speed of 1.
struct SimulatedRanks {
  SimulatedRanks(std::size_t chunks, std::vector<double> initial, unsigned seed)
      : speeds(std::move(initial)), balancer(Partition::even(chunks, speeds.size())), random(seed) {}

  double seconds_of(std::size_t rank) const {
    const Partition& partition = balancer.partition();
    const std::size_t computed = round_up(partition.of(rank).size(), at_once);
    return 0.01 * static_cast<double>(computed * speeds.size()) / static_cast<double>(partition.chunks()) /
           speeds[rank];
  }

  /// Returns how often the partition changed. One step in 50 of a rank takes five times as long.
  int run(int steps, double noise) {
    int changes = 0;
    std::vector<float> seconds(speeds.size());
    for (int step = 0; step < steps; ++step) {
      for (std::size_t rank = 0; rank < speeds.size(); ++rank) {
        const double factor = noise > 0 && random() % 50 == 0 ? 5 : std::exp(noise * normal(random));
        seconds[rank] = static_cast<float>(seconds_of(rank) * factor);
      }
      changes += balancer.observe(seconds) ? 1 : 0;
    }
    return changes;
  }

  double share_of_ideal_speed() const {
    double slowest = 0;
    for (std::size_t rank = 0; rank < speeds.size(); ++rank) slowest = std::max(slowest, seconds_of(rank));
    return 0.01 * static_cast<double>(speeds.size()) / std::reduce(speeds.begin(), speeds.end()) / slowest;
  }

  std::vector<double> speeds;
  std::size_t at_once = 1;  ///< Fewer chunks take as long.
  Balancer balancer;
  std::mt19937 random;
  std::normal_distribution<double> normal;
};

TEST(Balancer, ConvergesInTensOfStepsAndFollowsAChange) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    std::mt19937 random(seed);
    std::vector<double> speeds(2 + seed % 7, 1);
    speeds[random() % speeds.size()] = 0.3 + 0.1 * (seed % 5);
    SimulatedRanks ranks(1000 + random() % 3000, speeds, seed);
    EXPECT_EQ(ranks.run(20, 0), 1);
    EXPECT_GT(ranks.share_of_ideal_speed(), 0.97) << seed;
    EXPECT_EQ(ranks.run(100, 0), 0);
    std::ranges::fill(ranks.speeds, 1);
    ranks.run(40, 0);
    EXPECT_GT(ranks.share_of_ideal_speed(), 0.97) << seed;
  }
}

TEST(Balancer, SeesThroughNoiseAndLeavesEqualRanksAlone) {
  int changes = 0;
  for (unsigned seed = 0; seed < 20; ++seed) {
    changes += SimulatedRanks(512, std::vector<double>(2 + seed % 4, 1), seed).run(1000, 0.1);
    SimulatedRanks unequal(512, {1, 0.5}, seed);
    unequal.run(200, 0.1);
    EXPECT_GT(unequal.share_of_ideal_speed(), 0.85) << seed;
  }
  EXPECT_LE(changes, 20);
}

TEST(Balancer, EveryRankKeepsAPartAndNoneGetsMoreThanItsMemoryHolds) {
  for (const std::size_t chunks : {9U, 17U, 1031U, 100'003U}) {
    SimulatedRanks ranks(chunks, {1000, 1, 1, 1, 1, 1, 1, 0.001}, 0);
    ranks.run(100, 0);
    const Partition& partition = ranks.balancer.partition();
    EXPECT_EQ(partition.chunks(), chunks);
    for (std::size_t rank = 0; rank < 8; ++rank) {
      EXPECT_GE(partition.of(rank).size(), 1);
      EXPECT_LE(partition.of(rank).size(), max_balanced_chunks(chunks, 8));
    }
  }
}

TEST(Balancer, MovesThatDoNotPayBecomeRare) {
  SimulatedRanks ranks(8, {1, 0.7}, 0);
  ranks.at_once = 4;
  ranks.run(2000, 0);
  EXPECT_LE(ranks.run(2000, 0), 8);
}

TEST(Dealing, EachRowGoesToOnePartAndCostsFollowTheShares) {
  std::vector<RowId> rows(64);
  std::iota(rows.begin(), rows.end(), 0);
  const auto cost_of = [](RowId row) { return 1 + mix_bits(row) % 500; };
  const auto total_of = [&](const std::vector<RowId>& some) {
    return static_cast<double>(std::transform_reduce(some.begin(), some.end(), std::size_t{0}, std::plus(), cost_of));
  };
  const Partition shares{{0, 1, 4, 6}};
  std::vector<RowId> all;
  for (std::size_t part = 0; part < shares.ranks(); ++part) {
    const std::vector<RowId> own = deal_by_cost(rows, cost_of, shares, part);
    EXPECT_NEAR(total_of(own) / total_of(rows), static_cast<double>(shares.of(part).size()) / 6, 0.005);
    all.insert(all.end(), own.begin(), own.end());
  }
  std::ranges::sort(all);
  EXPECT_EQ(all, rows);
}

}  // namespace
}  // namespace lockstep
