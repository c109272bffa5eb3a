#include "launch/restart_policy.hpp"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cstdlib>

#include "launch/kept_time.hpp"
#include "support/simulated_month.hpp"

namespace lockstep {
namespace {

/// A job that has begun to train at the time 0.
class PolicyRig {
 public:
  using Action = RestartPolicy::Action;

  explicit PolicyRig(std::string_view hosts, RestartLimits limits = {}, std::optional<int> ranks = {})
      : policy(Roster(parse_hosts(hosts), ranks.value_or(total_slots(parse_hosts(hosts))), ranks), limits) {
    resume(0);
  }

  /// The next attempt's hosts, as in "a:2,b:1", or else "wait" or "end".
  std::string next(double now) {
    const Action action = policy.next(now);
    if (action != Action::launch) return action == Action::wait ? "wait" : "end";
    std::string text;
    for (const HostSlots& host : policy.allocation().hosts) text += fmt::format(",{}:{}", host.name, *host.slots);
    return text.substr(1);
  }

  /// Like `next`, for an attempt that trains and saves.
  std::string resume(double now, const TrainingStart& start = {}) {
    const std::string hosts = next(now);
    policy.record_training(start);
    policy.record_checkpoint();
    return hosts;
  }

  void kill(const std::string& host, double now) { policy.record_fault({.culprits = {host}}, now); }
  void lose(const std::string& host, double now) {
    policy.record_fault({.culprits = {host}, .unreachable = {host}}, now);
  }
  void answer(const std::string& host, double now) { policy.roster().record_probe(host, true, now); }

  RestartPolicy policy;
};

TEST(Allocation, FindsACulpritsHostByNameOrElseByPlace) {
  const Allocation allocation{{{"a.site", 2}, {"10.0.0.2", 2}}, 4};
  EXPECT_EQ(allocation.host_of({3, "a"}), "a.site");
  EXPECT_EQ(allocation.host_of({2, "b"}), "10.0.0.2");
}

TEST(RestartPolicy, CountsOnlyRestartsWithoutANewCheckpoint) {
  PolicyRig job("a");
  for (int hour = 1; hour <= 10; ++hour) {
    job.kill("a", 3600 * hour);
    EXPECT_EQ(job.resume(3600 * hour), "a:1");
  }
  for (const char* const expected : {"a:1", "a:1", "a:1", "end"}) {
    job.kill("a", 40'000);
    EXPECT_EQ(job.next(40'000), expected);
  }
}

TEST(RestartPolicy, ExcusesTheLossOfEachHostOnce) {
  PolicyRig job("a,b,c", {.max_restarts = 1, .min_ranks = 3});
  for (int time = 0; const char* const host : {"b", "c", "b"}) {
    job.lose(host, time += 10);
    job.answer(host, time + 5);
    EXPECT_EQ(job.next(time + 5), "a:1,b:1,c:1");
  }
  job.lose("c", 50);
  EXPECT_EQ(job.next(50), "end");
}

TEST(RestartPolicy, UsesIdleSlotsAndGivesNoHostMoreThanItsShare) {
  PolicyRig spare("a:2,b:2,spare:1", {}, 4);
  spare.lose("b", 1);
  EXPECT_EQ(spare.next(1), "a:2,spare:1");
  PolicyRig even("a,b", {}, 4);
  even.lose("b", 1);
  EXPECT_EQ(even.next(1), "a:2");
}

TEST(RestartPolicy, RestsAHostForTwiceAsLongEachTimeUntilItIsCalm) {
  PolicyRig job("a,b");
  double now = 1;
  job.kill("b", now);
  EXPECT_EQ(job.resume(now), "a:1,b:1");
  for (const double rest : {10, 20, 40, 80, 160, 320, 600, 600}) {
    job.kill("b", now += 299);
    EXPECT_EQ(job.resume(now), "a:1");
    EXPECT_FALSE(job.policy.wants_pause(now + rest - 1));
    EXPECT_TRUE(job.policy.wants_pause(now += rest));
    EXPECT_EQ(job.resume(now), "a:1,b:1");
  }
  job.kill("b", now += 300);
  EXPECT_EQ(job.resume(now), "a:1,b:1");
}

TEST(RestartPolicy, NeverRestsAHostThatTheJobNeeds) {
  PolicyRig first("a,b");
  PolicyRig few("a,b", {.min_ranks = 2});
  PolicyRig sharded("a,b");
  sharded.policy.record_training({.has_shards = true});
  for (int time = 1; time < 5; ++time) {
    for (const auto& [job, host] : {std::pair(&first, "a"), {&few, "b"}, {&sharded, "b"}}) {
      job->kill(host, time);
      EXPECT_EQ(job->resume(time), "a:1,b:1");
    }
  }
}

TEST(RestartPolicy, WaitsForHostsAndThenGivesUp) {
  PolicyRig job("a,b", {.min_ranks = 2, .wait_seconds = 100});
  job.lose("b", 10);
  EXPECT_EQ(job.next(10), "wait");
  job.answer("b", 109);
  EXPECT_EQ(job.resume(109), "a:1,b:1");
  job.lose("b", 200);
  EXPECT_EQ(job.next(200), "wait");
  EXPECT_EQ(job.next(299), "wait");
  EXPECT_EQ(job.next(300), "end");
}

TEST(RestartPolicy, WaitsIfTheRestRefuseTheJobAndRestsNoHostThatItNeededThen) {
  PolicyRig job("a,b");
  job.lose("b", 10);
  EXPECT_EQ(job.next(10), "a:1");
  job.policy.record_fault({Fault::Kind::memory, {"a"}}, 11);
  EXPECT_EQ(job.next(11), "wait");
  job.answer("b", 12);
  EXPECT_EQ(job.resume(12), "a:1,b:1");
  job.kill("b", 20);
  EXPECT_EQ(job.next(20), "a:1,b:1");
}

TEST(RestartPolicy, TriesAgainForMemoryButNotForOtherRefusals) {
  PolicyRig job("a,b");
  job.kill("b", 10);
  job.next(10);
  job.policy.record_fault({Fault::Kind::memory, {"b"}}, 11);
  EXPECT_EQ(job.next(11), "wait");
  EXPECT_EQ(job.next(13), "a:1,b:1");
  job.policy.record_fault({Fault::Kind::refusal, {"a", "b"}}, 14);
  EXPECT_EQ(job.next(14), "end");
}

TEST(RestartPolicy, AddsAListedHostOnceItAnswersAndDropsItIfItFailsToJoin) {
  for (const Fault& fault : {Fault{Fault::Kind::refusal, {"a", "b"}}, Fault{Fault::Kind::crash}}) {
    PolicyRig job("a");
    job.policy.roster().relist(parse_hosts("a,b"), 5);
    EXPECT_FALSE(job.policy.wants_pause(5));
    job.answer("b", 6);
    EXPECT_TRUE(job.policy.wants_pause(6));
    EXPECT_EQ(job.next(7), "a:1,b:1");
    job.policy.record_fault(fault, 8);
    job.answer("b", 8);
    EXPECT_EQ(job.resume(8), "a:1");
    EXPECT_FALSE(job.policy.wants_pause(17));
  }
}

TEST(RestartPolicy, LeavesAHostThatIsNoLongerListedAndGrowsNoFurtherThanItWasAsked) {
  PolicyRig job("a,b", {}, 2);
  job.policy.roster().relist(parse_hosts("a,b,c"), 5);
  job.answer("c", 6);
  EXPECT_FALSE(job.policy.wants_pause(6));
  job.policy.roster().relist(parse_hosts("a,c"), 7);
  EXPECT_TRUE(job.policy.wants_pause(7));
  EXPECT_EQ(job.next(7), "a:1,c:1");
}

TEST(RestartPolicy, LetsHostsWithPrivateDisksGoOneAtATimeAndHandsTheCheckpointOver) {
  const TrainingStart own_disks{.has_private_disks = true};
  PolicyRig job("a,b");
  job.policy.record_training(own_disks);
  job.policy.roster().relist(parse_hosts("c"), 5);
  EXPECT_FALSE(job.policy.wants_pause(5));
  job.answer("c", 6);
  for (const char* const expected : {"c:1,b:1", "c:1"}) {
    EXPECT_TRUE(job.policy.wants_pause(7));
    EXPECT_EQ(job.resume(7, own_disks), expected);
  }
  job.policy.roster().relist(parse_hosts("d"), 8);
  job.answer("d", 9);
  for (const char* const expected : {"d:1,c:1", "d:1"}) {
    EXPECT_TRUE(job.policy.wants_pause(10));
    EXPECT_EQ(job.resume(10, own_disks), expected);
  }
  EXPECT_FALSE(job.policy.wants_pause(11));
}

TEST(RestartPolicy, TakesAnUnlistedHostBackIfTheRestCannotHoldTheJob) {
  PolicyRig job("a,b");
  job.policy.roster().relist(parse_hosts("a"), 5);
  EXPECT_EQ(job.next(6), "a:1");
  job.policy.record_fault({Fault::Kind::memory, {"a"}}, 7);
  EXPECT_EQ(job.resume(7), "a:1,b:1");
  EXPECT_FALSE(job.policy.wants_pause(1000));
}

TEST(KeptTime, CountsNoStepThatARestartRepeats) {
  KeptTime kept;
  kept.add(10, 1);
  kept.add(20, 2);
  kept.resume_from(10);
  kept.add(30, 4);
  EXPECT_EQ(kept.seconds(), 5);
}

TEST(CheckpointSchedule, SpendsTwoPercentWithinItsLimits) {
  for (const auto& [cost, interval] : {std::pair(0.001, 5.0), {1.0, 50.0}, {100.0, 600.0}})
    EXPECT_DOUBLE_EQ(CheckpointSchedule({}, cost, 7).due_at(/*is_writing=*/false), 7 + interval);
  EXPECT_EQ(CheckpointSchedule({}, 0, 7).due_at(/*is_writing=*/true), 607);
}

TEST(SimulatedMonths, NeverEndAJobThatCouldContinue) {
  const char* const wanted = std::getenv("LOCKSTEP_SCHEDULES");
  const int months = wanted != nullptr ? std::atoi(wanted) : 100;
  int faults = 0;
  int ended = 0;
  for (int seed = 0; seed < months; ++seed) {
    std::mt19937_64 random(seed);
    const auto between = [&](double low, double high) {
      return low * std::pow(high / low, std::uniform_real_distribution()(random));
    };
    ClusterModel model{.hosts = 1 << seed % 11};
    model.min_ranks = std::max(1, model.hosts * static_cast<int>(random() % 5) / 4);
    model.seconds_between_faults = between(30, 1000) * ClusterModel::kDay;
    model.repair_seconds = between(10, 7200);
    model.has_flapping_host = random() % 10 == 0 && model.min_ranks < model.hosts;
    model.start_seconds = between(2, 60);
    model.checkpoint_seconds = between(1, 30);
    const SimulatedMonth::Report report = SimulatedMonth(model, seed).run();
    EXPECT_FALSE(report.could_have_continued) << "seed " << seed;
    faults += report.faults;
    ended += report.ending == RestartPolicy::Action::launch ? 0 : 1;
  }
  EXPECT_GT(faults, months);
  fmt::print("{} months had {} faults, and {} ended early\n", months, faults, ended);
}

TEST(SimulatedMonths, LoseLittleToAHostThatKeepsComingAndGoing) {
  const SimulatedMonth::Report report =
      SimulatedMonth({.has_flapping_host = true, .start_seconds = 10, .checkpoint_seconds = 0.1}, 1).run();
  EXPECT_EQ(report.ending, RestartPolicy::Action::launch);
  EXPECT_LT(report.faults, 30 * 24 * 6);  // It goes away 30 times an hour.
  EXPECT_GT(report.goodput, 0.88);
}

}  // namespace
}  // namespace lockstep
