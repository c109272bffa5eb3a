#include "launch/outcome.hpp"

#include <fmt/format.h>
#include <sys/wait.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <set>
#include <sstream>

#include "core/process_status.hpp"
#include "core/text.hpp"
#include "watch/interfaces.hpp"

namespace lockstep {
namespace {

std::string describe_status(int status) {
  return WIFSIGNALED(status) ? "mpirun died of " + name_signal(WTERMSIG(status))
                             : fmt::format("mpirun exited with {}", WEXITSTATUS(status));
}

std::optional<int> leading_number(std::string_view text) {
  int number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc()) return {};
  return number;
}

/// Finds the failure of a job that reported none. mpirun's words only sharpen it: each case has a code without them.
class Inquest {
 public:
  Inquest(const Heard& heard, const HostList& placed, int ranks) : heard_(heard) {
    for (const HostSlots& host : placed) hosts_.insert(hosts_.end(), host.slots.value_or(1), host.name);
    hosts_.resize(ranks, heard.host_of_rank.empty() ? "localhost" : heard.host_of_rank.begin()->second);
    for (const auto& [rank, host] : heard.host_of_rank) {
      if (rank >= 0 && rank < ranks) hosts_[rank] = host;
    }
    std::istringstream words(heard.last_text);
    for (std::string word; words >> word;) text_ += word + ' ';
  }

  Failure of_timeout(const Ending& ending) const {
    const std::string time = format_seconds(ending.seconds);
    if (ending.frozen_mpirun) {
      return {FailureKind::silent, fmt::format("mpirun (process {}) on {} is frozen, and has passed nothing on for {}",
                                               *ending.frozen_mpirun, read_host_interfaces().host, time)};
    }
    if (heard_.finished) {
      return {FailureKind::stalled, fmt::format("the job finished, but its processes were still there {} later", time)};
    }
    if (const auto& path = ending.failing_mtu) {
      return blame(
          FailureKind::network, ranks_on(path->first),
          fmt::format("did not start in {}: small packets pass from {} to {}, and large ones do not; the MTU is "
                      "{}. Give the hosts no larger an MTU than the switches between them have, as in: ip link "
                      "set eth0 mtu 1500",
                      time, read_host_interfaces().host, path->first, path->second));
    }
    if (!heard_.host_of_rank.empty()) {
      const bool is_first = heard_.host_of_rank.contains(0);
      return blame(is_first ? FailureKind::silent : FailureKind::absent, {0},
                   fmt::format("has not been heard for {}, and no other rank has reported. The job is frozen or cut "
                               "off from this host, or mpirun hangs",
                               time));
    }
    const std::vector<int> waited_for =
        ranks_where([&](const std::string& host) { return std::ranges::count(ending.hosts_being_called, host) > 0; });
    if (!waited_for.empty()) {
      return blame(
          FailureKind::absent, waited_for,
          fmt::format("did not start in {}: ssh has not come back. Try `ssh {} true`", time, hosts_[waited_for[0]]));
    }
    return {FailureKind::absent, fmt::format("no rank started in {}. Check that the hosts can reach this one, and that "
                                             "the program is built on lockstep, or raise --startup-timeout",
                                             time)};
  }

  Failure of_exit(int status) const {
    const std::string how = describe_status(status);
    if (const std::optional<int> rank = rank_that_ended()) {
      const std::optional<int> signal = fatal_signal();
      const bool joined = heard_.host_of_rank.contains(*rank);
      const std::string end = signal ? "died of " + name_signal(*signal) : "exited";
      if (heard_.finished) return blame(FailureKind::internal, {*rank}, fmt::format("{} after the job; {}", end, how));
      return blame(joined ? FailureKind::silent : FailureKind::absent, {*rank},
                   fmt::format("{} {}", end, joined ? "without a report" : "before joining the job"));
    }
    if (heard_.host_of_rank.empty()) return of_failed_launch(status);
    const std::string_view daemon = from("Remote daemon: ");
    const std::string_view lost = first_word(from("on node ", daemon));
    if (const std::vector<int> ranks = ranks_on(lost); !ranks.empty()) {
      return blame(FailureKind::silent, ranks, "cannot be reached: mpirun has lost that host");
    }
    const bool is_mpiruns_fault = WIFSIGNALED(status) || heard_.finished;
    return {is_mpiruns_fault ? FailureKind::internal : FailureKind::silent, how + ", and no rank gave a result"};
  }

  std::optional<int> fatal_signal() const { return leading_number(after("exited on signal ")); }

  /// Only the launcher learns what a rank died of. Empty unless that rank is a culprit of `result`.
  std::string cause_of_death(const Json& result) const {
    const std::optional<int> rank = rank_that_ended();
    const std::optional<int> signal = fatal_signal();
    const Json culprits = result.value(Json::json_pointer("/failure/culprits"), Json::array());
    const auto is_it = [&](const Json& culprit) { return culprit.value("rank", -1) == rank; };
    if (!rank || !signal || std::ranges::none_of(culprits, is_it)) return {};
    return blame(FailureKind::silent, {*rank}, "died of " + name_signal(*signal)).message;
  }

 private:
  Failure of_failed_launch(int status) const {
    if (says("Executable: ")) {
      const std::string problem =
          fmt::format("cannot run {}. Every host needs the program at the same path", after("Executable: "));
      const std::vector<int> ranks = ranks_on(after("Node: "));
      return ranks.empty() ? Failure{FailureKind::input, problem} : blame(FailureKind::input, ranks, problem);
    }
    const std::vector<int> refused = ranks_where([&](const std::string& host) {
      return says("resolve hostname " + host + ":") || says("connect to host " + host + " ") ||
             says("@" + host + ": Permission denied") || says("Connection to " + host + " closed");
    });
    if (!refused.empty()) {
      return blame(FailureKind::absent, refused,
                   fmt::format("did not start, since ssh failed. `ssh {} true` must work without a question",
                               hosts_[refused[0]]));
    }
    if (says("unknown option") || says("unrecognized option") || says("not enough slots")) {
      return {FailureKind::input, "mpirun refused its arguments, as it says above"};
    }
    const char* const advice = status == 0 ? "Is the program built on lockstep?" : "Its reason is above.";
    return {FailureKind::absent,
            fmt::format("{} before any rank had joined the job. {}", describe_status(status), advice)};
  }

  // "process rank 1 with PID", or "Process name: [[5,1],1]", which version 5 writes as "[job@1,1]".
  std::optional<int> rank_that_ended() const {
    const std::string_view name = after("Process name: ");
    const std::optional<int> rank =
        says(" with PID ") ? leading_number(after("process rank ")) : leading_number(name.substr(name.rfind(',') + 1));
    return rank && *rank >= 0 && *rank < std::ssize(hosts_) ? rank : std::nullopt;
  }

  Failure blame(FailureKind kind, const std::vector<int>& ranks, std::string_view what) const {
    Failure failure{kind};
    std::set<std::string> hosts;
    for (const int rank : ranks) {
      failure.culprits.push_back({rank, hosts_[rank]});
      hosts.insert(hosts_[rank]);
    }
    const std::vector<std::string> names(hosts.begin(), hosts.end());
    failure.message = fmt::format("{} on {} {}", format_ranks(ranks), format_list(names), what);
    return failure;
  }

  template <class Test>
  std::vector<int> ranks_where(Test host_passes) const {
    std::vector<int> ranks;
    for (int rank = 0; rank < std::ssize(hosts_); ++rank) {
      if (host_passes(hosts_[rank])) ranks.push_back(rank);
    }
    return ranks;
  }

  // mpirun drops a name's domain.
  std::vector<int> ranks_on(std::string_view name) const {
    return ranks_where([&](const std::string& host) { return host == name || split(host, '.')[0] == name; });
  }

  static std::string_view from(std::string_view phrase, std::string_view text) {
    const std::size_t start = text.find(phrase);
    return start == std::string_view::npos ? "" : text.substr(start + phrase.size());
  }
  static std::string_view first_word(std::string_view text) { return text.substr(0, text.find(' ')); }
  std::string_view from(std::string_view phrase) const { return from(phrase, text_); }
  std::string_view after(std::string_view phrase) const { return first_word(from(phrase)); }
  bool says(std::string_view phrase) const { return text_.find(phrase) != std::string::npos; }

  const Heard& heard_;
  std::vector<std::string> hosts_;  ///< Of each rank.
  std::string text_;                ///< With single spaces, since versions of mpirun break lines differently.
};

// The ranks' own report would blame one of them for the signal that mpirun passed on.
Outcome interrupted_outcome(const Heard& heard, int signal, int ranks) {
  Outcome outcome = failed_outcome({FailureKind::silent, "the job was ended by " + name_signal(signal)}, ranks);
  for (const char* const field : {"steps", "samples"}) {
    if (heard.result && heard.result->contains(field)) outcome.result[field] = heard.result->at(field);
  }
  return outcome;
}

}  // namespace

Outcome failed_outcome(const Failure& failure, int ranks) {
  return {Json::parse(to_json({.ranks = ranks, .failure = failure})), "error: " + failure.message};
}

Outcome outcome_of(const Heard& heard, const Ending& ending, const HostList& placed, int ranks) {
  const bool exited = ending.cause == Ending::Cause::mpirun_exited;
  const bool was_clean = exited && ending.mpirun_status == 0;
  if (heard.result && heard.exit_code() == 0) {
    const std::string trouble = exited ? describe_status(ending.mpirun_status) : "mpirun had to be ended";
    return {*heard.result, was_clean ? "" : fmt::format("the job succeeded, though {} afterwards", trouble)};
  }
  if (ending.cause == Ending::Cause::interrupted) return interrupted_outcome(heard, ending.signal, ranks);
  const Inquest inquest(heard, placed, ranks);
  if (heard.result && !ending.frozen_mpirun) {
    const bool was_a_death =
        heard.result->value(Json::json_pointer("/failure/message"), "").find(" died") != std::string::npos;
    return {*heard.result, was_a_death ? inquest.cause_of_death(*heard.result) : "", heard.terminated};
  }
  if (heard.finished && was_clean) return {Json::parse(to_json({.ranks = ranks})), ""};
  Outcome outcome = failed_outcome(exited ? inquest.of_exit(ending.mpirun_status) : inquest.of_timeout(ending), ranks);
  // These kill a rank only before it has set its handlers.
  outcome.was_told_to_stop = exited && (inquest.fatal_signal() == SIGTERM || inquest.fatal_signal() == SIGUSR1);
  return outcome;
}

}  // namespace lockstep
