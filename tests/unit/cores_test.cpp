#include "backend/cpu/cores.hpp"

#include <sched.h>

#include <algorithm>
#include <future>
#include <limits>
#include <optional>

#include "support/helpers.hpp"

namespace lockstep {
namespace {

using HostCores = std::vector<std::vector<int>>;

int first_ranks_share(const HostCores& host, double quota = std::numeric_limits<double>::infinity()) {
  return share_of_cores(host.front(), host, quota);
}

TEST(ShareOfCores, DividesEachCoreAmongTheRanksThatMayUseIt) {
  EXPECT_EQ(first_ranks_share({{0, 1, 2, 3}}), 4);
  EXPECT_EQ(first_ranks_share({{0, 1}, {2, 3}}), 2);
  EXPECT_EQ(first_ranks_share(HostCores(3, {0, 1, 2, 3, 4, 5})), 2);
  EXPECT_EQ(first_ranks_share(HostCores(2, {0, 1, 2, 3, 4})), 2);
  EXPECT_EQ(first_ranks_share({{0, 1, 2, 3}, {2, 3}, {4, 5}}), 3);
}

TEST(ShareOfCores, IsAtLeastOne) {
  EXPECT_EQ(first_ranks_share(HostCores(5, {0, 1})), 1);
  EXPECT_EQ(first_ranks_share({{0, 1}}, 0.25), 1);
  EXPECT_EQ(first_ranks_share(HostCores(1)), 1);
}

TEST(ShareOfCores, DividesTheQuotaAmongTheRanks) {
  EXPECT_EQ(first_ranks_share({{0, 1, 2, 3}, {4, 5, 6, 7}}, 5), 2);
  EXPECT_EQ(first_ranks_share({{0, 1, 2, 3}, {4, 5, 6, 7}}, 100), 4);
}

TEST(AllowedCores, FollowTheBinding) {
  const std::vector<int> all = allowed_cores();
  const std::vector<int> bound = std::async(std::launch::async, [] {
                                   cpu_set_t one;
                                   CPU_ZERO(&one);
                                   CPU_SET(sched_getcpu(), &one);
                                   EXPECT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
                                   return allowed_cores();
                                 }).get();
  ASSERT_EQ(bound.size(), 1U);
  EXPECT_EQ(std::count(all.begin(), all.end(), bound[0]), 1);
}

class DefaultThreadCount : public testing::Test {
 protected:
  static constexpr const char* kVariable = "OMP_NUM_THREADS";

  void SetUp() override {
    if (const char* value = std::getenv(kVariable)) saved_ = value;
  }
  void TearDown() override { saved_ ? setenv(kVariable, saved_->c_str(), 1) : unsetenv(kVariable); }

  /// On a host with more ranks than cores.
  static int count_with(const char* setting) {
    setenv(kVariable, setting, 1);
    const std::vector<int> cores = allowed_cores();
    return default_thread_count(HostCores(cores.size() + 1, cores));
  }

 private:
  std::optional<std::string> saved_;
};

TEST_F(DefaultThreadCount, ObeysOmpNumThreads) {
  EXPECT_EQ(count_with("5"), 5);
  EXPECT_EQ(count_with(" 4,2"), 4);
  EXPECT_EQ(count_with(""), 1);
}

TEST_F(DefaultThreadCount, RefusesWhatIsNoCount) {
  for (const char* setting : {"0", "many", "-1", "99999999999"}) {
    expect_refusal([&] { count_with(setting); }, kVariable);
  }
}

}  // namespace
}  // namespace lockstep
