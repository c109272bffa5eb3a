#include "launch/restarts.hpp"

#include <fmt/format.h>

#include <list>
#include <utility>

#include "checkpoint/folder_lock.hpp"
#include "core/clock.hpp"
#include "core/text.hpp"
#include "launch/host_probes.hpp"
#include "launch/keeper.hpp"
#include "launch/supervisor.hpp"
#include "watch/launcher.hpp"

namespace lockstep {
namespace {

bool may_not_repeat(int exit_code) {
  return exit_code == exit_code_of(FailureKind::internal) || exit_code == exit_code_of(FailureKind::silent);
}

std::vector<Culprit> culprits_in(const Json& failure) {
  std::vector<Culprit> culprits;
  for (const Json& culprit : failure.at("culprits")) culprits.push_back({culprit.at("rank"), culprit.at("host")});
  return culprits;
}

class RestartingJob {
 public:
  RestartingJob(Plan plan, Roster roster, std::uint64_t max_restarts, Relay& relay)
      : plan_(std::move(plan)), roster_(std::move(roster)), max_restarts_(max_restarts), relay_(relay) {}

  Outcome run() {
    const std::string run = Attempt::first().run;
    const double start = now_seconds();
    for (;;) {
      plan_.environment[kAttemptVariable] = fmt::format("{} {}", run, survived_.size());
      plan_.environment[kElapsedVariable] = fmt::format("{:.0f}", now_seconds() - start);
      if (plan_.is_script) {
        plan_.environment["TORCHELASTIC_RUN_ID"] = run;
        plan_.environment["TORCHELASTIC_RESTART_COUNT"] = std::to_string(survived_.size());
        plan_.environment["TORCHELASTIC_MAX_RESTARTS"] = std::to_string(max_restarts_);
      }
      Supervisor& supervisor = attempts_.emplace_back(plan_, roster_.hosts(), roster_.ranks(), signals_, relay_);
      warnings_seen_ = 0;
      supervisor.run_until_failure([this] { look_around(); });
      const Outcome outcome = supervisor.outcome();
      if (!wants_restart(outcome) || survived_.size() == max_restarts_) return conclude(false);
      if (!outcome.message.empty()) say_now(outcome.message);
      if (!regroup(outcome.result.at("failure"), supervisor.heard().timeout_seconds))
        return conclude(!outcome.message.empty());
      // Its last words have been said, if it has ended.
      if (!outcome.message.empty()) attempts_.pop_back();
      survived_.push_back(outcome.result.at("failure"));
      // Without a report from the ranks, the step is unknown.
      plan_.environment[kStepsBeforeVariable] =
          outcome.result.at("failure").value("step", Json()).is_null() ? "" : outcome.result.at("steps").dump();
      say_now(fmt::format("restart {} of at most {}, on {}", survived_.size(), max_restarts_,
                          format_count(roster_.ranks(), "rank")));
    }
  }

 private:
  bool wants_restart(const Outcome& outcome) const {
    return plan_.resumes && !outcome.was_told_to_stop && may_not_repeat(outcome.exit_code());
  }

  void say_now(const std::string& message) {
    relay_.say(message);
    relay_.flush();
  }

  // An earlier attempt's mpirun takes seconds to end, which the next does not wait for. Only then does it name a
  // signal.
  void look_around() {
    const Heard& heard = attempts_.back().heard();
    if (plan_.resumes && std::exchange(warnings_seen_, heard.warnings) != heard.warnings) {
      std::vector<Culprit> suspects;
      for (const int rank : heard.suspects) {
        suspects.push_back({rank, heard.host_of_rank.contains(rank) ? heard.host_of_rank.at(rank) : ""});
      }
      probes_.start(roster_.suspects(suspects));
    }
    if (attempts_.size() > 1 && attempts_.front().linger()) retire_oldest();
  }

  void retire_oldest() {
    if (const std::string death = attempts_.front().outcome().message; !death.empty()) relay_.say(death);
    attempts_.pop_front();
  }

  /// Whether there is a job left to restart.
  bool regroup(const Json& failure, double timeout_seconds) {
    const std::vector<Culprit> culprits = culprits_in(failure);
    // A probe that began before this fault did may have found a host well that no longer is.
    const std::set<std::string> unreachable = probes_.find_unreachable(roster_.suspects(culprits), timeout_seconds + 1);
    const bool is_a_link = failure.at("kind") == "network" && !culprits.empty();
    const std::vector<std::string> news = roster_.account_for(culprits, unreachable, is_a_link);
    if (!news.empty()) say_now("leaving out hosts: " + format_list(news));
    if (roster_.is_too_small()) {
      say_now(fmt::format("not restarting, since there is room for only {}; see --min-ranks",
                          format_count(roster_.ranks(), "rank")));
    }
    while (const std::optional<int> signal = signals_.next()) {
      if (*signal != SIGTSTP) return false;
    }
    return !roster_.is_too_small();
  }

  Outcome conclude(bool message_is_out) {
    for (; attempts_.size() > 1; retire_oldest()) attempts_.front().run_to_the_end();
    attempts_.back().run_to_the_end();
    Outcome outcome = attempts_.back().outcome();
    outcome.result["restarts"] = survived_.size();
    outcome.result["failures_survived"] = survived_;
    if (message_is_out) outcome.message.clear();
    if (max_restarts_ > 0 && survived_.size() == max_restarts_ && wants_restart(outcome)) {
      if (!outcome.message.empty()) say_now(outcome.message);
      outcome.message = fmt::format("giving up after {}", format_count(max_restarts_, "restart"));
    }
    return outcome;
  }

  Plan plan_;
  Roster roster_;
  std::uint64_t max_restarts_;
  Relay& relay_;
  Signals signals_;
  HostProbes probes_{plan_};
  std::list<Supervisor> attempts_;  ///< The last is the current one.
  Json survived_ = Json::array();
  int warnings_seen_ = 0;
};

}  // namespace

Outcome run_with_restarts(Plan plan, Roster roster, std::uint64_t max_restarts, Relay& relay) {
  return RestartingJob(std::move(plan), std::move(roster), max_restarts, relay).run();
}

}  // namespace lockstep
