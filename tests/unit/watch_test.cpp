#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "support/simulated_job.hpp"

namespace lockstep {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

constexpr double kTimeout = SimulatedJob::kTimeout;

// Runs a job whose fault has just begun. It must end in one report, in time, and release every rank that can hear.
void expect_verdict(SimulatedJob& job, FailureKind kind, const std::vector<int>& culprits, double min_seconds) {
  const double start = job.now();
  job.run_for(min_seconds + 2);
  std::erase_if(job.reports, [&](const auto& report) { return job[report.reporter].side != 0; });
  ASSERT_THAT(job.reports, SizeIs(1));
  const SimulatedJob::Report& report = job.reports[0];
  EXPECT_EQ(report.verdict.kind, kind);
  EXPECT_EQ(report.verdict.culprits, culprits);
  EXPECT_GE(report.time - start, min_seconds - 0.01);
  EXPECT_LE(std::ranges::count(report.text, '\n'), 16);
  EXPECT_LE(report.text.size(), 2000);
  int left = 0;
  for (int rank = 0; rank < job.size(); ++rank) {
    left += job[rank].frozen || job[rank].side != 0 || job[rank].exit_code == exit_code_of(kind) ? 0 : 1;
  }
  EXPECT_EQ(left, 0);
}

class WatchOf : public testing::TestWithParam<int> {
 protected:
  std::set<int> first_middle_and_last() const { return {0, GetParam() / 2, GetParam() - 1}; }
};

TEST_P(WatchOf, AHealthyJobSendsOnlyLogarithmicHeartbeats) {
  SimulatedJob job(GetParam());
  job.run_for(kTimeout + 1);
  EXPECT_THAT(job.warnings, IsEmpty());
  EXPECT_THAT(job.reports, IsEmpty());
  const double beats = job.now() / 0.5 + 1;
  for (int rank = 0; rank < job.size(); ++rank) {
    ASSERT_LE(job[rank].messages_sent, beats * std::ceil(std::log2(job.size()))) << rank;
  }
}

TEST_P(WatchOf, NamesAFrozenRank) {
  for (const int culprit : first_middle_and_last()) {
    SimulatedJob job(GetParam());
    job.hold_up();
    job[culprit].frozen = true;
    expect_verdict(job, FailureKind::silent, {culprit}, kTimeout);
    EXPECT_THAT(job.warnings, testing::ElementsAre(HasSubstr("rank " + std::to_string(culprit) + " on host")));
  }
}

TEST_P(WatchOf, NamesAStalledRank) {
  SimulatedJob job(GetParam());
  job.hold_up();
  job[job.size() - 1].stop(/*waits=*/false);
  expect_verdict(job, FailureKind::stalled, {job.size() - 1}, kTimeout);
}

TEST_P(WatchOf, BlamesTheNetworkWhenAllWait) {
  SimulatedJob job(GetParam());
  job.hold_up();
  expect_verdict(job, FailureKind::network, {}, kTimeout);
}

TEST_P(WatchOf, ReportsFromTheSmallerSideOfACut) {
  SimulatedJob job(GetParam());
  job.hold_up();
  std::vector<int> cut_off(job.size() - std::max(1, job.size() / 4));
  std::iota(cut_off.begin(), cut_off.end(), 0);
  for (const int rank : cut_off) job[rank].side = 1;
  expect_verdict(job, FailureKind::silent, cut_off, kTimeout);
}

TEST_P(WatchOf, NamesAKilledRankWithinTheSecondThatMpirunLeaves) {
  for (const int culprit : first_middle_and_last()) {
    SimulatedJob job(GetParam());
    job.hold_up();
    job[culprit].frozen = true;
    for (int rank = 0; rank < job.size(); ++rank) job[rank].fate = Fate::terminated;
    const double start = job.now();
    expect_verdict(job, FailureKind::silent, {culprit}, 0);
    EXPECT_LT(job.reports.at(0).time - start, 1);
  }
}

TEST_P(WatchOf, WaitsForARankThatIsSlowButAdvancing) {
  SimulatedJob job(GetParam());
  job.hold_up();
  job[job.size() - 1].resume();
  job.run_for(2 * kTimeout);
  EXPECT_THAT(job.warnings, IsEmpty());
  EXPECT_THAT(job.reports, IsEmpty());
}

TEST_P(WatchOf, EndsTheFarewellOnlyWhenAllAreDone) {
  SimulatedJob job(GetParam());
  const auto ranks_gone = [&] {
    int gone = 0;
    for (int rank = 0; rank < job.size(); ++rank) gone += job[rank].watch().farewell_is_over() ? 1 : 0;
    return gone;
  };
  for (int rank = 0; rank < job.size(); ++rank) {
    if (rank != 1) job[rank].watch().begin_farewell();
  }
  job.run_for(1);
  EXPECT_EQ(ranks_gone(), 0);
  job[1].watch().begin_farewell();
  job.run_for(0.3);
  EXPECT_EQ(ranks_gone(), job.size());
}

INSTANTIATE_TEST_SUITE_P(Ranks, WatchOf, testing::Values(2, 3, 5, 4096), testing::PrintToStringParamName());

TEST(Watch, ForgivesARankThatThawsInTime) {
  SimulatedJob job(5);
  job.hold_up();
  job[2].frozen = true;
  job.run_for(kTimeout - 0.2);
  job[2].frozen = false;
  job[2].resume();
  job.run_for(2 * kTimeout);
  EXPECT_THAT(job.warnings, SizeIs(1));
  EXPECT_THAT(job.reports, IsEmpty());
}

// No release gets through, so only mpirun can end the others before they report too. It takes up to 3 s.
TEST(Watch, WithoutHeartbeatsRankZeroReportsWellBeforeTheOthers) {
  for (const int hosts : {2, 3, 5}) {
    SCOPED_TRACE(hosts);
    SimulatedJob job(hosts, /*seed=*/0, /*ranks_on_a_host=*/1, [](int, int) { return true; });
    job.hold_up();
    job.run_for(kTimeout + 10);
    ASSERT_THAT(job.reports, SizeIs(hosts));
    EXPECT_EQ(job.reports[0].reporter, 0);
    EXPECT_GE(job.reports[1].time - job.reports[0].time, 4.5);
  }
}

TEST(Watch, NamesRandomCulpritsThoughDatagramsAreLost) {
  for (unsigned seed = 1; seed <= 60; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    SimulatedJob job(3 + static_cast<int>(random() % 40), seed);
    job.loss_percent = 2;
    job.run_for(static_cast<double>(random() % 3000) / 1000);
    job.hold_up();
    const int frozen = static_cast<int>(random() % job.size());
    const int stalled = static_cast<int>(random() % job.size());
    job[frozen].frozen = true;
    job[stalled].stop(/*waits=*/false);
    const std::set<int> culprits{frozen, stalled};
    expect_verdict(job, FailureKind::silent, {culprits.begin(), culprits.end()}, kTimeout);
  }
}

}  // namespace
}  // namespace lockstep
