#include "launch/restarts.hpp"

#include <fmt/format.h>
#include <poll.h>

#include <list>
#include <utility>

#include "checkpoint/folder_lock.hpp"
#include "checkpoint/run_files.hpp"
#include "core/clock.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "launch/host_monitor.hpp"
#include "launch/job_history.hpp"
#include "launch/supervisor_file.hpp"
#include "watch/interfaces.hpp"
#include "watch/launcher.hpp"

namespace lockstep {
namespace {

using Action = RestartPolicy::Action;

/// Nothing for an outcome that another attempt would only repeat.
std::optional<Fault> fault_of(const Outcome& outcome, const Allocation& allocation, bool has_trained) {
  const Json& failure = outcome.result.at("failure");
  if (failure.is_null()) return {};
  Fault fault;
  for (const Json& culprit : allocation.hosts.empty() ? Json::array() : failure.at("culprits")) {
    const std::string& host = allocation.host_of({culprit.at("rank"), culprit.at("host")});
    if (std::ranges::count(fault.culprits, host) == 0) fault.culprits.push_back(host);
  }
  const int code = outcome.exit_code();
  if (code == exit_code_of(FailureKind::internal) || code == exit_code_of(FailureKind::silent)) {
    if (failure.at("kind") == name_of(FailureKind::network) && fault.culprits.size() == 2)
      fault.kind = Fault::Kind::link;
    return fault;
  }
  if (has_trained) return {};
  const bool lacks_memory = failure.at("message").get<std::string>().find(kNotEnoughMemory) != std::string::npos;
  fault.kind = lacks_memory ? Fault::Kind::memory : Fault::Kind::refusal;
  return fault;
}

std::string_view state_after(const Outcome& outcome) {
  if (outcome.exit_code() == kStoppedExitCode) return "stopped";
  return outcome.exit_code() == 0 ? "finished" : "failed";
}

/// Carries out what the policy decides, with real processes and a real clock.
class RestartingJob {
 public:
  RestartingJob(Plan plan, RestartPolicy policy, Relay& relay)
      : plan_(std::move(plan)), policy_(std::move(policy)), relay_(relay) {}

  Outcome run() {
    for (policy_.next(now_seconds());; ++attempt_number_) {
      launch();
      current().run_until_failure([this] { look_after_attempt(); });
      follow_attempt();
      const Outcome outcome = current().outcome();
      if (!plan_.resumes || outcome.was_told_to_stop) return conclude();
      if (!is_paused(outcome) && !record_fault(outcome)) return conclude();
      if (const Action action = wait_for_decision(); action != Action::launch || is_told_to_stop_)
        return conclude(action);
      history_.restart();
      announce_restart(outcome);
    }
  }

 private:
  Supervisor& current() { return attempts_.back(); }

  void launch() {
    // `record_fault` has printed the last attempt's message, which `retire_oldest` would print again.
    if (std::exchange(has_told_outcome_, false)) attempts_.pop_back();
    plan_.environment[kAttemptVariable] = fmt::format("{} {}", run_, attempt_number_);
    plan_.environment[kElapsedVariable] = fmt::format("{:.0f}", history_.seconds());
    plan_.environment[kSavedStepVariable] = fmt::format("{} {}", history_.saved_step(), history_.training().out);
    if (plan_.is_script) {
      plan_.environment["TORCHELASTIC_RUN_ID"] = run_;
      plan_.environment["TORCHELASTIC_RESTART_COUNT"] = std::to_string(attempt_number_);
      plan_.environment["TORCHELASTIC_MAX_RESTARTS"] = std::to_string(policy_.limits().max_restarts);
    }
    attempts_.emplace_back(plan_, policy_.allocation(), signals_, relay_);
    launched_at_ = checked_at_ = now_seconds();
    warnings_seen_ = 0;
    has_started_ = has_asked_to_pause_ = false;
    write_status("running", policy_.allocation());
  }

  void follow_attempt() {
    if (const auto& now = current().heard().training; now && now->out != history_.training().out) {
      // The program has turned to another model, so the folder that it left speaks for itself again.
      if (file_) std::exchange(file_, std::nullopt)->withdraw();
    }
    const JobHistory::News news = history_.follow(current());
    if (news.began_training) begin_training(current().heard());
    if (news.has_new_checkpoint) policy_.record_checkpoint();
    if (news.began_training || news.has_new_checkpoint) write_status("running", policy_.allocation());
  }

  void begin_training(const Heard& heard) {
    const TrainingStart& start = heard.training.value();
    // A program on the library may set its folder in its code, where the command's line does not show it.
    if (!start.out.empty() && !plan_.is_script) plan_.resumes = plan_.keeps_checkpoints = true;
    policy_.record_training(start);
    hosts_.look_for(start.files);
    if (!file_ && !start.out.empty()) file_.emplace(start.out, run_);
    const std::string own_host = read_host_interfaces().host;
    for (const auto& [rank, host] : heard.host_of_rank) {
      if (host == own_host && !policy_.allocation().hosts.empty())
        policy_.roster().mark_needed(policy_.allocation().host_of({rank, host}));
    }
  }

  void look_after_attempt() {
    follow_attempt();
    retire_earlier_attempts();
    if (!plan_.resumes || policy_.allocation().hosts.empty()) return;
    hosts_.serve(policy_.allocation());
    probe_suspects();
    check_slow_start();
    if (has_asked_to_pause_) return;
    has_asked_to_pause_ = policy_.wants_pause(now_seconds());
    if (has_asked_to_pause_) return current().ask_to_pause();
    if (!current().heard().training || policy_.roster().awaits_answers()) return;
    if (const auto staying = policy_.unlisted_hosts(); std::exchange(staying_, staying) != staying && !staying.empty())
      relay_.say(fmt::format("warning: {} no longer lists {}, but the job cannot do without it", plan_.hostfile,
                             format_list(staying)));
  }

  // From the first warning on, so that the answers are there with the verdict.
  void probe_suspects() {
    const Heard& heard = current().heard();
    if (std::exchange(warnings_seen_, heard.warnings) == heard.warnings) return;
    HostNames suspects;
    for (const int rank : heard.suspects) {
      const auto host = heard.host_of_rank.find(rank);
      suspects.insert(policy_.allocation().host_of({rank, host == heard.host_of_rank.end() ? "" : host->second}));
    }
    hosts_.suspect(suspects);
  }

  // mpirun would wait out the start-up's timeout for a host that is down.
  void check_slow_start() {
    constexpr double kSecondsBetweenChecks = 3;
    if (has_started_) return;
    has_started_ = current().has_started_all_ranks();
    if (has_started_) return hosts_.record_start(now_seconds() - launched_at_);
    const HostNames hosts = names_in(policy_.allocation());
    if (!hosts_.known_unfit(hosts, launched_at_ + kSecondsBetweenChecks).empty()) return current().give_up();
    if (now_seconds() - checked_at_ < std::max(kSecondsBetweenChecks, checked_at_ - launched_at_)) return;
    checked_at_ = now_seconds();
    hosts_.suspect(hosts);
  }

  // An earlier attempt's mpirun takes seconds to end, which the next does not wait for. Only then does it name a
  // signal.
  void retire_earlier_attempts() {
    if (attempts_.size() > 1 && attempts_.front().linger()) retire_oldest();
  }

  void retire_oldest() {
    if (const std::string death = attempts_.front().outcome().message; !death.empty()) relay_.say(death);
    attempts_.pop_front();
  }

  /// False if no other attempt would fare better.
  bool record_fault(const Outcome& outcome) {
    const Allocation& allocation = policy_.allocation();
    std::optional<Fault> fault = fault_of(outcome, allocation, current().heard().training.has_value());
    if (!fault || (fault->is_refusal() && (attempt_number_ == 0 || plan_.is_script))) return false;
    if (policy_.limits().max_restarts == 0) return false;
    history_.add_fault(outcome.result.at("failure"));
    has_told_outcome_ = !outcome.message.empty();
    if (has_told_outcome_) relay_.say(outcome.message);
    if (!fault->is_refusal()) {
      // An older answer may be from before this fault began.
      const double since = std::max(launched_at_, now_seconds() - current().heard().timeout_seconds - 1);
      const HostNames culprits(fault->culprits.begin(), fault->culprits.end());
      const bool blames_all = culprits.empty() || !current().has_started_all_ranks();
      fault->unreachable = hosts_.find_unfit(blames_all ? names_in(allocation) : culprits, since, [&] {
        pass_a_moment(policy_.allocation());
        return !is_told_to_stop_;
      });
    }
    policy_.record_fault(*fault, now_seconds());
    return true;
  }

  void pass_a_moment(const Allocation& running) {
    constexpr int kMomentMs = 20;
    relay_.flush();
    pollfd signal_event{signals_.descriptor(), POLLIN};
    poll(&signal_event, 1, kMomentMs);  // If it fails, the moment is only shorter.
    while (const std::optional<int> signal = signals_.next()) {
      *signal == SIGTSTP ? Signals::suspend() : void(is_told_to_stop_ = true);
    }
    const double time_limit = history_.training().time_limit_seconds;
    if (time_limit > 0 && history_.saved_step() > 0 && history_.seconds() >= time_limit) is_told_to_stop_ = true;
    retire_earlier_attempts();
    current().linger();
    hosts_.serve(running);
  }

  Action wait_for_decision() {
    // A frozen rank keeps its memory until its mpirun has ended it.
    while (history_.training().fills_memory && !current().linger()) pass_a_moment(policy_.allocation());
    Action action = policy_.next(now_seconds());
    if (action == Action::wait) say_why_it_waits();
    for (; action == Action::wait && !is_told_to_stop_; action = policy_.next(now_seconds())) pass_a_moment(idle());
    pass_a_moment(policy_.allocation());
    return action;
  }

  /// The hosts that are ready while the job waits.
  Allocation idle() const { return policy_.roster().allocate(kMaxRanks, now_seconds()); }

  void say_why_it_waits() {
    const std::vector<std::string> absent = hosts_.describe_absent(idle());
    relay_.say(fmt::format("waiting up to {} for {}; see --wait-for-hosts{}",
                           format_seconds(policy_.wait_seconds_left(now_seconds())),
                           absent.empty() ? "that to change" : "hosts, since " + format_list(absent),
                           idle().ranks < policy_.limits().min_ranks ? " and --min-ranks" : ""));
    write_status("waiting", idle());
  }

  void announce_restart(const Outcome& last) {
    const Allocation& allocation = policy_.allocation();
    if (const std::vector<std::string> absent = hosts_.describe_absent(allocation); !absent.empty())
      relay_.say("leaving out hosts: " + format_list(absent));
    const std::string place = format_count(allocation.ranks, "rank");
    relay_.say(is_paused(last)
                   ? fmt::format("the hosts change at step {}: continuing on {}", last.result.at("steps").dump(), place)
                   : fmt::format("restart {}, on {}", history_.faults().size(), place));
    // Without a report from the ranks, the step is unknown.
    const bool lost_steps = !is_paused(last) && !last.result.at("failure").value("step", Json()).is_null();
    plan_.environment[kStepsBeforeVariable] = lost_steps ? last.result.at("steps").dump() : "";
  }

  void write_status(std::string_view state, const Allocation& running, const Json& failure = {}) {
    if (!file_) return;
    Json status{{"state", state}, {"ranks", running.ranks}, {"hosts_left_out", hosts_.describe_absent(running)}};
    status.update(
        {{"goodput", history_.goodput()}, {"faults", history_.faults()}, {"saved_step", history_.saved_step()}});
    if (!failure.is_null()) status["failure"] = failure;
    file_->write(status);
  }

  Outcome conclude(Action action = Action::launch) {
    for (; attempts_.size() > 1; retire_oldest()) attempts_.front().run_to_the_end();
    current().run_to_the_end();
    Outcome outcome = current().outcome();
    if (has_told_outcome_) outcome.message.clear();
    // Between attempts the job's work is in its checkpoint, so a stop there is no failure.
    const bool has_stopped_between = (is_told_to_stop_ || is_paused(outcome)) && history_.saved_step() > 0;
    if (has_stopped_between) {
      const Result stopped{.ranks = policy_.allocation().ranks, .steps = history_.saved_step(), .stopped = true};
      outcome.result = Json::parse(to_json(stopped));
    }
    if (const std::string reason = explain(action, outcome, has_stopped_between); !reason.empty()) {
      if (!outcome.message.empty()) relay_.say(outcome.message);
      outcome.message = reason;
    }
    history_.add_to(outcome.result);
    write_status(state_after(outcome), policy_.allocation(), outcome.result.at("failure"));
    return outcome;
  }

  bool is_paused(const Outcome& outcome) { return current().heard().paused && outcome.exit_code() == kStoppedExitCode; }

  /// The job's last line, if the ranks have not said it all.
  std::string explain(Action action, const Outcome& outcome, bool has_stopped_between) {
    const RestartLimits& limits = policy_.limits();
    const std::string& out = history_.training().out;
    if (has_stopped_between) {
      return fmt::format("stopped at the checkpoint of step {}; to resume, run the same command with --out {}",
                         history_.saved_step(), shell_words(std::array{out}));
    }
    if (action == Action::give_up_restarting) {
      return fmt::format("giving up after {}{}; see --max-restarts", format_count(limits.max_restarts, "restart"),
                         plan_.is_script ? "" : " without a new checkpoint");
    }
    if (action == Action::give_up_waiting) {
      return fmt::format("giving up after waiting {}, with room for {}; see --wait-for-hosts and --min-ranks",
                         format_seconds(limits.wait_seconds), format_count(idle().ranks, "rank"));
    }
    std::error_code missing;
    if (outcome.exit_code() != 0 || out.empty() || exists(std::filesystem::path(out) / kResultName, missing)) return "";
    return fmt::format("{} is on {}, and not on this host", out, current().heard().host_of_rank.begin()->second);
  }

  Plan plan_;
  RestartPolicy policy_;
  Relay& relay_;
  Signals signals_;
  HostMonitor hosts_{plan_, policy_.roster(), relay_};
  JobHistory history_;
  std::string run_ = Attempt::first().run;
  std::optional<SupervisorFile> file_;
  bool is_told_to_stop_ = false;      ///< Between attempts, by a signal or the time limit.
  std::vector<std::string> staying_;  ///< Though the hostfile no longer lists them.

  std::list<Supervisor> attempts_;  ///< The last is the current one, which the rest is about.
  unsigned attempt_number_ = 0;
  double launched_at_ = 0;
  double checked_at_ = 0;
  int warnings_seen_ = 0;
  bool has_started_ = false;
  bool has_asked_to_pause_ = false;
  bool has_told_outcome_ = false;
};

}  // namespace

Outcome run_with_restarts(Plan plan, RestartPolicy policy, Relay& relay) {
  return RestartingJob(std::move(plan), std::move(policy), relay).run();
}

}  // namespace lockstep
