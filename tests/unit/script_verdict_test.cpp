#include "watch/script/script_verdict.hpp"

#include <gmock/gmock.h>

#include <random>

#include "watch/report.hpp"
#include "watch/warnings.hpp"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr double kWaited = 10;

/// Scripts that all work, until they are told otherwise.
struct Scripts {
  explicit Scripts(int ranks) {
    for (int rank = 0; rank < ranks; ++rank) {
      const Status status{.position{.starting = false, .in_script = true}, .apart_seconds = kWaited};
      states.push_back({Attendance::joined, "host", rank + 1, Testimony{status, "", "", ScriptState{false, true}}});
    }
  }

  ScriptState& script(int rank) { return *states[rank].answer->script; }

  void enter(int rank, const std::string& group, const RankRanges& members, const std::string& name = "all_reduce",
             bool is_certain = true) {
    script(rank).ledgers.push_back({group, members, {{1, name, "", name}}});
    script(rank).wait = {name, group, 1, members, is_certain, 600};
    states[rank].answer->status.position.waiting = true;
    states[rank].answer->status.idle_seconds = kWaited;
  }

  Verdict verdict() const { return judge_scripts(states, 1).value(); }

  std::vector<RankState> states;
};

RankRanges pair_of(int first, int second) { return {{first, first + 1, 1}, {second, second + 1, 1}}; }

TEST(ScriptVerdict, BlamesTheEndOfAChainOfWaits) {
  Scripts job(3);
  job.enter(0, "a", pair_of(0, 1));
  job.enter(1, "b", pair_of(1, 2));
  EXPECT_EQ(job.verdict().cause, Cause::stalled);
  EXPECT_THAT(job.verdict().culprits, ElementsAre(2));
  EXPECT_EQ(job.verdict().limit_seconds, 600);
}

TEST(ScriptVerdict, CallsACircleAMismatchOnlyIfEveryWaitInItIsCertain) {
  for (const bool is_certain : {true, false}) {
    Scripts job(3);
    job.enter(0, "a", pair_of(0, 1));
    job.enter(1, "b", pair_of(0, 1), "all_reduce", is_certain);
    EXPECT_EQ(job.verdict().kind, is_certain ? FailureKind::mismatch : FailureKind::stalled);
    EXPECT_EQ(job.verdict().limit_seconds.has_value(), !is_certain);
  }
}

TEST(ScriptVerdict, DoesNotBlameARankThatDidItsPartBeforeItEnded) {
  Scripts job(3);
  for (const int rank : {0, 1}) job.enter(rank, "all", {{0, 3, 1}}, "broadcast");
  job.script(0).wait = {};
  job.script(0).ended = true;
  job.states[0].answer->status.position.waiting = false;
  EXPECT_EQ(job.verdict().cause, Cause::stalled);
  EXPECT_THAT(job.verdict().culprits, ElementsAre(2));
}

TEST(ScriptVerdict, DoesNotMissARankThatWasNeverHeard) {
  Scripts job(2);
  job.states[1].answer.reset();
  job.states[0].answer->status.silence_seconds[0] = kNeverHeard;
  EXPECT_FALSE(judge_scripts(job.states, 1));
  job.states[0].answer->status.silence_seconds[0] = 5;
  EXPECT_EQ(job.verdict().cause, Cause::silent);
}

TEST(ScriptVerdict, HasAShortReportOnThousandsOfRanks) {
  constexpr int kRanks = 4096;
  Scripts job(kRanks);
  for (int rank = 0; rank < kRanks; ++rank)
    job.enter(rank, "all", {{0, kRanks, 1}}, rank == 77 ? "barrier" : "all_reduce");
  EXPECT_THAT(job.verdict().culprits, ElementsAre(77));
  const std::string report = write_report(job.states, job.verdict());
  EXPECT_THAT(report, HasSubstr("'barrier' on rank 77"));
  EXPECT_LT(report.size(), 2000);
}

// Each rank works, or waits for one other. It is deadlocked if following the waits never comes to one that works.
TEST(ScriptVerdict, FindsADeadlockInRandomWaitsExactlyIfThereIsOne) {
  for (unsigned seed = 0; seed < 500; ++seed) {
    std::minstd_rand random(seed + 1);
    const int ranks = 2 + static_cast<int>(random() % 7);
    Scripts job(ranks);
    std::vector<int> awaited(ranks);
    for (int rank = 0; rank < ranks; ++rank) {
      awaited[rank] = static_cast<int>(random() % ranks);
      if (awaited[rank] != rank) job.enter(rank, std::to_string(rank), pair_of(rank, awaited[rank]));
    }
    bool is_deadlocked = false;
    for (int rank = 0; rank < ranks; ++rank) {
      int last = rank;
      for (int hop = 0; hop < ranks; ++hop) last = awaited[last];
      is_deadlocked = is_deadlocked || awaited[last] != last;
    }
    const std::optional<Verdict> verdict = judge_scripts(job.states, 1);
    EXPECT_EQ(verdict && !verdict->limit_seconds, is_deadlocked) << "seed " << seed;
  }
}

TEST(Warnings, ComeLessAndLessOftenAndAreWithdrawnOnce) {
  Warnings warnings;
  std::vector<int> times;
  for (int seconds = 1; seconds < 30; ++seconds) {
    const Verdict slow{.cause = Cause::stalled, .culprits = {2}, .seconds = 1.0 * seconds, .limit_seconds = 600};
    EXPECT_FALSE(warnings.withdraw(slow));
    if (warnings.is_due(slow, 1, 3)) times.push_back(seconds);
  }
  EXPECT_THAT(times, ElementsAre(3, 6, 12, 24));
  EXPECT_EQ(warnings.withdraw(std::nullopt), std::vector{2});
  EXPECT_FALSE(warnings.withdraw(std::nullopt));
}

}  // namespace
}  // namespace lockstep
