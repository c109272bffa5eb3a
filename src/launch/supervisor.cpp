#include "launch/supervisor.hpp"

#include <poll.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <utility>

#include "core/clock.hpp"
#include "core/error.hpp"
#include "launch/keeper.hpp"
#include "launch/path_mtu.hpp"
#include "launch/script_agent.hpp"
#include "report/terminal.hpp"
#include "watch/result_line.hpp"

namespace lockstep {
namespace {

constexpr double kSecondsAfterResult = 4;
// The ranks know more, so they report first. That takes up to 5 s beyond the timeout, and after a link comes back, TCP
// may rest for another timeout.
constexpr double kSecondsForRanksToReport = 5;
constexpr double kSecondsToHoldAStopRequest = 5;
constexpr double kLongestGapSeconds = 0.5;  // A longer one means that this process was suspended.
constexpr int kTickMs = 100;

Plan with_supervisor(Plan plan) {
  std::random_device random;
  // This word marks the lines meant for the supervisor. Output that ends in a possible start of it is held back, so it
  // starts with @, with which no progress bar ends.
  plan.environment[kSupervisorVariable] = fmt::format("@lockstep-{:08x}{:08x}:", random(), random());
  if (const std::optional<int> columns = terminal_columns())
    plan.environment[kColumnsVariable] = std::to_string(*columns);
  return plan;
}

// Each host that is silent takes two seconds.
std::optional<std::pair<std::string, int>> find_failing_mtu(const HostList& hosts) {
  constexpr double kMaxSeconds = 5;
  const double start = now_seconds();
  for (const HostSlots& host : hosts) {
    if (const std::optional<int> mtu = find_mtu_that_fails(host.name)) return std::pair(host.name, *mtu);
    if (now_seconds() - start > kMaxSeconds) break;
  }
  return {};
}

}  // namespace

Supervisor::Supervisor(const Plan& plan, const Allocation& allocation, Signals& signals, Relay& relay)
    : Supervisor(mpirun_line(with_supervisor(plan), allocation.hosts, allocation.ranks), plan, allocation, signals,
                 relay) {}

Supervisor::Supervisor(const Invocation& call, const Plan& plan, Allocation allocation, Signals& signals, Relay& relay)
    : allocation_(std::move(allocation)),
      startup_timeout_seconds_(plan.job.startup_timeout_seconds),
      can_save_(plan.keeps_checkpoints || plan.is_script),
      is_script_(plan.is_script),
      signals_(signals),
      relay_(relay),
      transcript_(call.environment.at(kSupervisorVariable)),
      keeper_(call, plan.job.json && !plan.is_script),
      last_served_(now_seconds()) {}

void Supervisor::run_until_failure(const std::function<void()>& meanwhile) {
  while (!has_ended_ && (heard().exit_code() == 0 || is_ending())) {
    serve(kTickMs);
    meanwhile();
  }
}

void Supervisor::run_to_the_end() {
  while (!has_ended_) serve(kTickMs);
}

bool Supervisor::linger() {
  lingers_ = true;
  if (!has_ended_) serve(0);
  return has_ended_;
}

Outcome Supervisor::outcome() const {
  Outcome outcome = outcome_of(heard(), ending_, allocation_.hosts, allocation_.ranks);
  outcome.was_told_to_stop = outcome.was_told_to_stop || stop_signal_ != 0;
  return outcome;
}

// 0 for ever.
double Supervisor::patience_seconds() const {
  if (heard().result) return kSecondsAfterResult;
  if (heard().signs_of_life == 0) return startup_timeout_seconds_;
  const double timeout = heard().timeout_seconds;
  return timeout > 0 ? timeout + std::clamp(timeout, 2.0, 60.0) + kSecondsForRanksToReport : 0;
}

void Supervisor::serve(int wait_ms) {
  std::array<pollfd, 4> sources{{{keeper_.end_event(), POLLIN},
                                 {keeper_.output(), POLLIN},
                                 {relay_.is_empty() ? -1 : STDERR_FILENO, POLLOUT},
                                 {lingers_ ? -1 : signals_.descriptor(), POLLIN}}};
  require_call(poll(sources.data(), sources.size(), wait_ms) >= 0 || errno == EINTR, "wait for mpirun");
  if (sources[1].revents != 0) read_output();
  if (sources[2].revents != 0) relay_.write_some();
  while (const std::optional<int> signal = lingers_ ? std::nullopt : signals_.next()) obey(*signal);
  if (sources[0].revents != 0) {
    has_ended_ = true;
    ending_.mpirun_status = keeper_.wait();
    while (read_output()) continue;
    if (is_script_ && was_told_to_end_ && !is_ending())
      ending_ = {.cause = Ending::Cause::interrupted, .signal = stop_signal_};
    return;
  }
  const double now = now_seconds();
  quiet_seconds_ += std::min(now - std::exchange(last_served_, now), kLongestGapSeconds);
  if (!is_ending() && patience_seconds() > 0 && quiet_seconds_ >= patience_seconds()) give_up();
  if (holds_stop_request_since_) pass_on_stop_request();
}

bool Supervisor::read_output() {
  std::array<char, 1 << 14> bytes;
  const ssize_t count = read(keeper_.output(), bytes.data(), bytes.size());
  if (count <= 0) return false;
  const bool had_result = heard().result.has_value();
  const std::uint64_t signs_before = heard().signs_of_life;
  const std::string text = transcript_.read({bytes.data(), static_cast<std::size_t>(count)});
  // An mpirun that is being ended may crash noisily, and a host that was cut off may send a report of its own.
  if (!is_ending() && !lingers_) relay_.add(text);
  if (!had_result && (heard().result || heard().signs_of_life > signs_before)) quiet_seconds_ = 0;
  return true;
}

void Supervisor::obey(int signal) {
  const bool asks_to_end = signal == SIGINT || signal == SIGTERM || signal == SIGHUP;
  if (signal != SIGTSTP) stop_signal_ = signal;
  if (signal == SIGUSR1) {
    holds_stop_request_since_ = now_seconds();
  } else if (asks_to_end && can_save() && !(was_told_to_end_ && signal == SIGINT)) {
    // Only Ctrl-C insists. A scheduler may well send SIGTERM twice.
    if (std::exchange(was_told_to_end_, true)) return;
    holds_stop_request_since_ = now_seconds();
    relay_.say(fmt::format("{}; Ctrl-C now ends the job at once",
                           is_script_ ? "sending the ranks SIGTERM, so that they can save" : "saving and stopping"));
  } else if (signal == SIGTSTP) {
    keeper_.signal_mpirun(SIGTSTP);  // It stops the ranks, on all hosts.
    Signals::suspend();
    keeper_.signal_mpirun(SIGCONT);
  } else {
    interrupt(signal);
  }
}

// mpirun loses the signal, or dies of it, while it starts the ranks. A job that is slow to start has nothing to save.
void Supervisor::pass_on_stop_request() {
  if (has_started_all_ranks()) {
    keeper_.signal_mpirun(is_script_ && was_told_to_end_ ? kSignalToEndScripts : SIGUSR1);
    holds_stop_request_since_.reset();
  } else if (now_seconds() - *holds_stop_request_since_ > kSecondsToHoldAStopRequest) {
    interrupt(stop_signal_);
  }
}

// A result that has come stands.
void Supervisor::interrupt(int signal) {
  if (is_ending()) return;
  ending_ = {.cause = heard().result ? Ending::Cause::timed_out : Ending::Cause::interrupted, .signal = signal};
  keeper_.let_go();
}

void Supervisor::give_up() {
  if (is_ending()) return;
  ending_ = {.cause = Ending::Cause::timed_out,
             .seconds = quiet_seconds_ >= patience_seconds() && patience_seconds() > 0 ? patience_seconds()
                                                                                       : std::ceil(quiet_seconds_)};
  if (!heard().result) ending_.frozen_mpirun = keeper_.frozen_mpirun();
  const std::vector<std::string> arguments = keeper_.arguments_of_helpers();
  for (const HostSlots& host : allocation_.hosts) {
    if (std::ranges::count(arguments, host.name) > 0) ending_.hosts_being_called.push_back(host.name);
  }
  if (heard().host_of_rank.empty()) ending_.failing_mtu = find_failing_mtu(allocation_.hosts);
  keeper_.let_go();
}

}  // namespace lockstep
