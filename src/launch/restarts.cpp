#include "launch/restarts.hpp"

#include <fmt/format.h>
#include <poll.h>

#include <list>

#include "checkpoint/folder_lock.hpp"
#include "cluster/launcher.hpp"
#include "core/clock.hpp"
#include "core/text.hpp"
#include "launch/attempt.hpp"
#include "launch/keeper.hpp"

namespace lockstep {
namespace {

constexpr double kSecondsToReachAHost = 4;

bool may_not_repeat(int exit_code) {
  return exit_code == exit_code_of(FailureKind::internal) || exit_code == exit_code_of(FailureKind::silent);
}

std::vector<Culprit> culprits_in(const Json& failure) {
  std::vector<Culprit> culprits;
  for (const Json& culprit : failure.at("culprits")) culprits.push_back({culprit.at("rank"), culprit.at("host")});
  return culprits;
}

// A host can be reached if mpirun can run a command there, by whatever means the user has set up.
std::set<std::string> find_unreachable(Plan plan, const std::set<std::string>& hosts) {
  plan.command = {"true"};
  std::list<Keeper> trials;
  for (const std::string& host : hosts)
    trials.emplace_back(mpirun_line(plan, {{host, 1}}, 1), /*takes_standard_output=*/true);
  const double deadline = now_seconds() + kSecondsToReachAHost;
  std::set<std::string> unreachable;
  for (auto host = hosts.begin(); Keeper & trial : trials) {
    pollfd end{trial.end_event(), POLLIN};
    const bool in_time = poll(&end, 1, std::max(0, static_cast<int>(1000 * (deadline - now_seconds())))) > 0;
    if (!in_time) trial.signal_mpirun(SIGKILL);
    if (!in_time || trial.wait() != 0) unreachable.insert(*host);
    ++host;
  }
  return unreachable;
}

void say_now(Relay& relay, const std::string& message) {
  relay.say(message);
  relay.flush();
}

/// Whether there is a job left to restart.
bool regroup(const Plan& plan, const Json& failure, Roster& roster, Relay& relay) {
  const std::vector<Culprit> culprits = culprits_in(failure);
  const std::vector<std::string> news = roster.account_for(culprits, find_unreachable(plan, roster.suspects(culprits)));
  if (!news.empty()) say_now(relay, "leaving out hosts: " + format_list(news));
  if (roster.is_too_small()) {
    say_now(relay, fmt::format("not restarting, since there is room for only {}; see --min-ranks",
                               format_count(roster.ranks(), "rank")));
  }
  return !roster.is_too_small();
}

}  // namespace

Outcome run_with_restarts(Plan plan, Roster roster, std::uint64_t most_restarts, Relay& relay) {
  Signals signals;
  const std::string run = Attempt::first().run;
  const double start = now_seconds();
  for (Json survived = Json::array();;) {
    plan.environment[kAttemptVariable] = fmt::format("{} {}", run, survived.size());
    plan.environment[kElapsedVariable] = fmt::format("{:.0f}", now_seconds() - start);
    Outcome outcome = attempt(plan, roster.hosts(), roster.ranks(), signals, relay);
    outcome.result["restarts"] = survived.size();
    outcome.result["failures_survived"] = survived;
    if (!plan.keeps_checkpoints || outcome.was_told_to_stop || !may_not_repeat(outcome.exit_code())) return outcome;

    if (!outcome.message.empty()) say_now(relay, std::exchange(outcome.message, ""));
    if (survived.size() == most_restarts) {
      if (most_restarts > 0)
        outcome.message = fmt::format("giving up after {}", format_count(most_restarts, "restart"));
      return outcome;
    }
    if (!regroup(plan, outcome.result.at("failure"), roster, relay)) return outcome;
    survived.push_back(outcome.result.at("failure"));
    say_now(relay, fmt::format("restart {} of at most {}, on {}", survived.size(), most_restarts,
                               format_count(roster.ranks(), "rank")));
  }
}

}  // namespace lockstep
