#include <gtest/gtest.h>

#include <array>
#include <chrono>
#include <numeric>
#include <thread>

#include "cluster/agree.hpp"
#include "cluster/gather.hpp"
#include "cluster/joint_error.hpp"
#include "core/clock.hpp"
#include "mpi/test_job.hpp"

namespace lockstep {
namespace {

// Of another length on each rank, empty on rank 1, and with zero bytes in it.
std::string text_of(int rank) { return rank == 1 ? "" : std::string(rank * 1000, '\0') + std::to_string(rank); }

TEST(Job, ABarrierWaitsForTheLastRank) {
  Job& job = test_job();
  if (job.rank() == job.size() - 1) std::this_thread::sleep_for(std::chrono::milliseconds(50));
  const double entered = now_seconds();  // The ranks share a host, and so a clock.
  job.barrier("a barrier");
  const double left = now_seconds();
  for (const double other : all_gather_value(job, entered, "the times")) EXPECT_LE(other, left);
}

TEST(Job, BroadcastsAnySizeFromAnyRoot) {
  Job& job = test_job();
  for (int root = 0; root < job.size(); ++root) {
    EXPECT_EQ(job.broadcast_text(text_of(job.rank()), root, "a text"), text_of(root));
    EXPECT_EQ(broadcast_value(job, job.rank(), root, "a value"), root);
  }
  for (const std::size_t count : {0, 1, (1 << 20) + 1}) {
    std::vector<int> expected(count);
    std::iota(expected.begin(), expected.end(), 1);
    std::vector<int> values = job.rank() == job.size() - 1 ? expected : std::vector<int>(count);
    job.broadcast(std::as_writable_bytes(std::span(values)), job.size() - 1, "some numbers");
    EXPECT_TRUE(values == expected) << count;
  }
}

TEST(Job, GathersInRankOrder) {
  Job& job = test_job();
  std::vector<std::string> expected;
  for (int rank = 0; rank < job.size(); ++rank) expected.push_back(text_of(rank));
  EXPECT_EQ(job.all_gather_text(text_of(job.rank()), "texts for all"), expected);
  if (job.rank() != 0) expected.clear();
  EXPECT_EQ(job.gather_text(text_of(job.rank()), "texts for rank 0"), expected);
  EXPECT_EQ(job.all_gather_text("", "empty texts"), std::vector<std::string>(job.size()));
}

std::optional<JointError> disagreement_over(const std::string& rate) {
  try {
    agree(test_job(), "options", std::array{Fact{"--seed", "0"}, Fact{"--lr", rate}}, "Mend it.");
    return {};
  } catch (const JointError& error) {
    return error;
  }
}

TEST(Agree, PassesEqualFacts) { EXPECT_FALSE(disagreement_over("0.1")); }

TEST(Agree, BlamesTheMinorityOnEveryRank) {
  const int ranks = test_job().size();
  const std::optional<JointError> error = disagreement_over(test_job().rank() == 0 ? "0.2" : "0.1");
  EXPECT_EQ(error.has_value(), ranks > 1);
  if (!error) return;
  EXPECT_EQ(error->kind(), FailureKind::mismatch);
  // Of two ranks neither is a minority, and rank 0 is believed.
  EXPECT_EQ(error->culprits(), std::vector{ranks == 2 ? 1 : 0});
  const std::string values =
      ranks == 2 ? "0.2 on rank 0, 0.1 on rank 1" : "0.1 on ranks 1-" + std::to_string(ranks - 1) + ", 0.2 on rank 0";
  EXPECT_EQ(error->what(), "the ranks' options differ: --lr is " + values + ". Mend it.");
}

}  // namespace
}  // namespace lockstep
