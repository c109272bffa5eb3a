#include "launch/attempt.hpp"

#include <poll.h>

#include <algorithm>
#include <array>
#include <random>

#include "cluster/result_line.hpp"
#include "core/clock.hpp"
#include "core/error.hpp"
#include "launch/keeper.hpp"
#include "report/terminal.hpp"

namespace lockstep {
namespace {

constexpr double kSecondsAfterResult = 4;
// The ranks know more, so they report first. That takes up to 5 s beyond the timeout, and the pulse is a second apart.
constexpr double kSecondsForRanksToReport = 7;
constexpr double kLongestGapSeconds = 0.5;  // A longer one means that this process was suspended.
constexpr int kTickMs = 100;

class Supervisor {
 public:
  Supervisor(const Invocation& call, const Plan& plan, Signals& signals, Relay& relay)
      : startup_timeout_seconds_(plan.job.startup_timeout_seconds),
        can_save_(plan.keeps_checkpoints),
        signals_(signals),
        relay_(relay),
        transcript_(call.environment.at(kSupervisorVariable)),
        keeper_(call, plan.job.json) {}

  Outcome see_to_the_end(const HostList& placed, int ranks) {
    for (double then = now_seconds(); serve();) {
      const double now = now_seconds();
      const double gap = now - std::exchange(then, now);
      quiet_seconds_ += std::min(gap, kLongestGapSeconds);
      if (!is_ending() && patience_seconds() > 0 && quiet_seconds_ >= patience_seconds()) give_up(placed);
      // mpirun loses the signal, or dies of it, while it starts the ranks.
      const bool all_started = std::ssize(heard().host_of_rank) >= ranks;
      if (all_started && std::exchange(holds_user_signal_, false)) keeper_.signal_mpirun(SIGUSR1);
    }
    ending_.mpirun_status = keeper_.wait();
    while (read_output()) continue;
    Outcome outcome = outcome_of(heard(), ending_, placed, ranks);
    outcome.was_told_to_stop = was_told_to_stop_;
    return outcome;
  }

 private:
  const Heard& heard() const { return transcript_.heard(); }
  bool is_ending() const { return ending_.cause != Ending::Cause::mpirun_exited; }

  // 0 for ever.
  double patience_seconds() const {
    if (heard().result) return kSecondsAfterResult;
    if (heard().signs_of_life == 0) return startup_timeout_seconds_;
    return heard().timeout_seconds > 0 ? heard().timeout_seconds + kSecondsForRanksToReport : 0;
  }

  // False once all processes are gone.
  bool serve() {
    std::array<pollfd, 4> sources{{{keeper_.end_event(), POLLIN},
                                   {keeper_.output(), POLLIN},
                                   {relay_.is_empty() ? -1 : STDERR_FILENO, POLLOUT},
                                   {signals_.descriptor(), POLLIN}}};
    require_call(poll(sources.data(), sources.size(), kTickMs) >= 0 || errno == EINTR, "wait for mpirun");
    if (sources[1].revents != 0) read_output();
    if (sources[2].revents != 0) relay_.write_some();
    while (const std::optional<int> signal = signals_.next()) obey(*signal);
    return sources[0].revents == 0;
  }

  bool read_output() {
    std::array<char, 1 << 14> bytes;
    const ssize_t count = read(keeper_.output(), bytes.data(), bytes.size());
    if (count <= 0) return false;
    const bool had_result = heard().result.has_value();
    const std::uint64_t signs_before = heard().signs_of_life;
    const std::string text = transcript_.read({bytes.data(), static_cast<std::size_t>(count)});
    if (!is_ending()) relay_.add(text);  // An mpirun that is being ended may crash noisily.
    if (!had_result && (heard().result || heard().signs_of_life > signs_before)) quiet_seconds_ = 0;
    return true;
  }

  void obey(int signal) {
    const bool asks_to_end = signal == SIGINT || signal == SIGTERM || signal == SIGHUP;
    was_told_to_stop_ = was_told_to_stop_ || signal != SIGTSTP;
    if (signal == SIGUSR1) {
      holds_user_signal_ = true;
    } else if (asks_to_end && can_save_ && !(was_told_to_end_ && signal == SIGINT)) {
      // Only Ctrl-C insists. A scheduler may well send SIGTERM twice.
      if (std::exchange(was_told_to_end_, true)) return;
      holds_user_signal_ = true;
      relay_.say("saving and stopping; Ctrl-C now ends the job at once");
    } else if (signal == SIGTSTP) {
      keeper_.signal_mpirun(SIGTSTP);  // It stops the ranks, on all hosts.
      Signals::suspend();
      keeper_.signal_mpirun(SIGCONT);
    } else if (!is_ending()) {
      // A result that has come stands.
      ending_ = {.cause = heard().result ? Ending::Cause::timed_out : Ending::Cause::interrupted, .signal = signal};
      keeper_.let_go();
    }
  }

  void give_up(const HostList& placed) {
    ending_ = {.cause = Ending::Cause::timed_out, .seconds = patience_seconds()};
    const std::vector<std::string> arguments = keeper_.arguments_of_helpers();
    for (const HostSlots& host : placed) {
      if (std::ranges::count(arguments, host.name) > 0) ending_.hosts_being_called.push_back(host.name);
    }
    keeper_.let_go();
  }

  double startup_timeout_seconds_;
  bool can_save_;
  Signals& signals_;
  Relay& relay_;
  Transcript transcript_;
  Keeper keeper_;
  Ending ending_;
  double quiet_seconds_ = 0;
  bool holds_user_signal_ = false;
  bool was_told_to_stop_ = false;
  bool was_told_to_end_ = false;
};

}  // namespace

Outcome attempt(const Plan& plan, const HostList& hosts, int ranks, Signals& signals, Relay& relay) {
  Plan supervised = plan;
  std::random_device random;
  // Text that could be the word's start is held back, so that is a character with which no progress bar ends.
  supervised.environment[kSupervisorVariable] = fmt::format("@lockstep-{:08x}{:08x}:", random(), random());
  if (const std::optional<int> columns = terminal_columns()) {
    supervised.environment[kColumnsVariable] = std::to_string(*columns);
  }
  const HostList placed = place_ranks(hosts, ranks);
  return Supervisor(mpirun_line(supervised, placed, ranks), plan, signals, relay).see_to_the_end(placed, ranks);
}

}  // namespace lockstep
