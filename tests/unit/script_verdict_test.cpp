#include "watch/script/script_verdict.hpp"

#include <gmock/gmock.h>

#include <random>

#include "watch/script/reminders.hpp"
#include "watch/script/script_report.hpp"
#include "watch/script/termination.hpp"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr double kWaited = 10;

/// Scripts that all work, until they are told otherwise.
struct Scripts {
  explicit Scripts(int count) {
    for (int rank = 0; rank < count; ++rank)
      ranks.push_back({.script{.has_joined = true}, .process{Presence::present, "host", rank + 1}});
  }

  void enter(int rank, const std::string& group, const RankRanges& members, const std::string& name = "all_reduce",
             bool is_certain = true) {
    ranks[rank].script.ledgers.push_back({group, members, {{1, name, "", name}}});
    ranks[rank].script.wait = {name, group, 1, members, is_certain};
    ranks[rank].process.still_seconds = kWaited;
  }

  ScriptVerdict verdict(ScriptTimeouts timeouts = {.timeout = 1}) const {
    return judge_scripts(ranks, timeouts).value();
  }

  std::vector<ScriptRank> ranks;
};

RankRanges pair_of(int first, int second) { return {{first, first + 1, 1}, {second, second + 1, 1}}; }

TEST(ScriptVerdict, BlamesTheEndOfAChainOfWaitsAndIsCertainOnlyAtTheUsersLimit) {
  Scripts job(3);
  job.enter(0, "a", pair_of(0, 1));
  job.enter(1, "b", pair_of(1, 2));
  EXPECT_EQ(job.verdict().cause, ScriptCause::stalled);
  EXPECT_THAT(job.verdict().culprits, ElementsAre(2));
  EXPECT_TRUE(job.verdict().is_due());
  EXPECT_FALSE(job.verdict().is_certain());
  EXPECT_TRUE(job.verdict({.timeout = 1, .stall = kWaited}).is_certain());
}

TEST(ScriptVerdict, IsCertainOfACircleOnlyIfEveryWaitInItIsAndNoThreadCanBreakIt) {
  for (const bool is_certain : {true, false}) {
    for (const bool has_helpers : {true, false}) {
      Scripts job(2);
      job.enter(0, "a", pair_of(0, 1));
      job.enter(1, "b", pair_of(0, 1), "all_reduce", is_certain);
      job.ranks[0].script.has_helpers = has_helpers;
      EXPECT_EQ(job.verdict().cause, ScriptCause::deadlock);
      EXPECT_EQ(job.verdict().is_certain(), is_certain && !has_helpers);
    }
  }
}

TEST(ScriptVerdict, DoesNotBlameARankThatDidItsPartBeforeItEnded) {
  Scripts job(3);
  for (const int rank : {0, 1}) job.enter(rank, "all", {{0, 3, 1}}, "broadcast");
  job.ranks[0].script.wait = {};
  job.ranks[0].script.has_ended = job.ranks[0].script.is_finalizing = true;
  EXPECT_EQ(job.verdict().cause, ScriptCause::stalled);
  EXPECT_THAT(job.verdict().culprits, ElementsAre(2));
}

TEST(ScriptVerdict, DoesNotBlameAFinishedRankThatNobodyIsKnownToNeed) {
  Scripts job(3);
  job.ranks[1].script.has_ended = true;
  for (ScriptRank& rank : job.ranks) rank.process.still_seconds = kWaited;
  EXPECT_EQ(job.verdict().cause, ScriptCause::standstill);
  EXPECT_THAT(job.verdict().culprits, ElementsAre(0, 2));
  job.ranks[0].script.wait = {.call = "recv", .peers{{1, 3, 1}}};
  EXPECT_EQ(job.verdict().cause, ScriptCause::stalled);
  EXPECT_THAT(job.verdict().culprits, ElementsAre(2));
}

TEST(ScriptVerdict, DoesNotMissARankThatWasNeverHeard) {
  Scripts job(2);
  job.ranks[1] = {};
  EXPECT_FALSE(job.verdict().is_due());
  job.ranks[1].process = {.presence = Presence::silent, .silent_seconds = 5};
  EXPECT_EQ(job.verdict().cause, ScriptCause::silent);
  EXPECT_TRUE(job.verdict().is_due());
}

TEST(ScriptVerdict, ReportsAStandstillOnlyWhenNoRankMoves) {
  Scripts job(2);
  job.ranks[0].process.still_seconds = kWaited;
  EXPECT_FALSE(job.verdict().is_due());
  job.ranks[1].process.still_seconds = kWaited;
  EXPECT_EQ(job.verdict().cause, ScriptCause::standstill);
  EXPECT_TRUE(job.verdict().is_due());
  EXPECT_FALSE(job.verdict().is_certain());
}

TEST(ScriptVerdict, HasAShortReportOnThousandsOfRanks) {
  constexpr int kRanks = 4096;
  Scripts job(kRanks);
  for (int rank = 0; rank < kRanks; ++rank)
    job.enter(rank, "all", {{0, kRanks, 1}}, rank == 77 ? "barrier" : "all_reduce");
  EXPECT_THAT(job.verdict().culprits, ElementsAre(77));
  const std::string report = write_script_report(job.ranks, job.verdict());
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
    EXPECT_EQ(job.verdict().is_certain(), is_deadlocked) << "seed " << seed;
  }
}

TEST(Reminders, ComeLessAndLessOftenAndAreWithdrawnOnce) {
  Reminders reminders;
  std::vector<int> times;
  for (int seconds = 1; seconds < 30; ++seconds) {
    const ScriptVerdict slow{.cause = ScriptCause::stalled, .culprits = {2}, .seconds = 1.0 * seconds, .due_after = 3};
    EXPECT_FALSE(reminders.withdraw(slow));
    if (slow.is_due() && reminders.is_due(slow)) times.push_back(seconds);
  }
  EXPECT_THAT(times, ElementsAre(3, 6, 12, 24));
  EXPECT_EQ(reminders.withdraw(std::nullopt), std::vector{2});
  EXPECT_FALSE(reminders.withdraw(std::nullopt));
}

TEST(Termination, GivesTheWholeGraceUnlessTheScriptIsBlockedInAHang) {
  Scripts job(2);
  job.enter(1, "all", pair_of(0, 1));
  for (const auto reason : {Termination::Reason::hang, Termination::Reason::request}) {
    for (const int rank : {0, 1}) {
      Termination termination(reason, 30, rank, 0);
      const bool is_hopeless = reason == Termination::Reason::hang && rank == 1;
      EXPECT_EQ(termination.signal_for(job.ranks[rank], 0), SIGTERM);
      EXPECT_EQ(termination.signal_for(job.ranks[rank], 5), is_hopeless ? SIGKILL : 0);
      EXPECT_EQ(termination.signal_for(job.ranks[rank], 30), SIGKILL);
    }
  }
}

}  // namespace
}  // namespace lockstep
