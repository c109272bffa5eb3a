#include "watch/report.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "core/text.hpp"
#include "watch/rank_table.hpp"

namespace lockstep {
namespace {

using Ranks = std::vector<int>;

class Narrator {
 public:
  Narrator(RankStates states, const Verdict& verdict)
      : states_(states), verdict_(verdict), witness_(*states[verdict.witness].answer) {}

  std::string cause() const {
    const std::string who = name(verdict_.culprits);
    const std::string time = format_seconds(verdict_.seconds);
    switch (verdict_.cause) {
      case Cause::different_collectives:
        return "the ranks are in different collectives: " + list_collectives();
      case Cause::finished_early:
        return fmt::format("{} left early, having finished while the others went on to '{}'", who, *collective());
      case Cause::exited:
        return fmt::format("{} left early, by calling exit {}{}", who, phase_of(verdict_.witness), who_waits());
      case Cause::error:
        return is_shared() ? witness_.message : fmt::format("{}: {}", name(with_same_error()), witness_.message);
      case Cause::crash:
        return fmt::format("{} crashed with {} {}", who, witness_.message, phase_of(verdict_.witness));
      case Cause::killed:
        return list_deaths() + ", and the job was ended" + who_waits();
      case Cause::terminated:
        return fmt::format("{} got SIGTERM", who);
      case Cause::gone_before_joining:
        return verdict_.culprits.empty() ? "the launcher ended the job before the ranks had met"
                                         : fmt::format("{} never joined, and the launcher ended the job", who);
      case Cause::never_joined:
        return fmt::format("{} did not join in {}", who, time);
      case Cause::silent:
      case Cause::stalled:
        return list_delays() + who_waits();
      case Cause::cut_off:
        return fmt::format("{} could not be reached from other hosts for {}{}", who, time, who_waits());
      case Cause::broken_link:
        return fmt::format("{} and {} could not reach each other for {}{}", states_[verdict_.witness].host,
                           states_[witness_.status.unreached[0].rank].host, time, who_waits());
      case Cause::frozen_launcher:
        return fmt::format("{} on {} is frozen, and has held the job up for {}", witness_.status.frozen_launcher.view(),
                           states_[verdict_.witness].host, time);
      case Cause::network:
        return verdict_.behind.empty()
                   ? fmt::format("all ranks entered '{}', and none finished it in {}", *collective(), time)
                   : fmt::format("all ranks entered '{}', and {} did not finish it in {}", *collective(),
                                 name(verdict_.behind), time);
      case Cause::unnamed:
        return fmt::format("{} waited {} in '{}', and this launcher has no PMIx to say for whom",
                           name({verdict_.witness}), time, *collective());
    }
    return {};
  }

  std::string_view advice() const {
    switch (verdict_.cause) {
      case Cause::different_collectives:
        return "Make every rank call the same collectives, in the same order and with the same sizes. Look for a "
               "branch on the rank or on local data.";
      case Cause::finished_early:
      case Cause::exited:
        return "Make every rank do the same number of steps. A rank that must give up calls Job::fail.";
      case Cause::error:
        return witness_.status.fate == Fate::echoed ? "Run lockstep doctor, launched like this job." : "";
      case Cause::crash:
        return "Find the fault from the stack; addr2line turns its offsets into lines. SIGBUS often means that a data "
               "file shrank, or that /dev/shm is full.";
      case Cause::killed:
        return "Look in that host's dmesg for the out-of-memory killer, and in the scheduler's log for a limit.";
      case Cause::terminated:
        return "If nobody ended the job on purpose, look in the scheduler's log for a time limit or a preemption.";
      case Cause::gone_before_joining:
      case Cause::never_joined:
      case Cause::unnamed:
        return "Check that the program, its libraries and any wrapper script work on every host, and that each rank "
               "runs lockstep. If ranks only start late, raise --startup-timeout.";
      case Cause::silent:
        return "A rank that is silent is frozen, dead or cut off. On its host, look at ps (state T or D), dmesg and "
               "the links. A firewall must let UDP or TCP reach any port. Under a debugger, use --timeout 0.";
      case Cause::stalled:
        if (!with_stuck_gpu().empty()) {
          return "On that host, look for Xid errors in dmesg, and see with nvidia-smi what else uses the GPU. If a few "
                 "kernels really take that long, raise --timeout.";
        }
        return "Check what that phase waits for, such as a disk, a mount or a pipe. If it is only slow, raise "
               "--timeout, or call Job::progress from your own long work.";
      case Cause::cut_off:
      case Cause::broken_link:
        return "Look at the firewalls, routes and switch ports there. Packets must pass both ways.";
      case Cause::frozen_launcher:
        return "Something has stopped that process of the launcher, such as SIGSTOP or a debugger.";
      case Cause::network:
        return "The ranks are alive, but their messages do not arrive. Run lockstep doctor, launched like this job: "
               "it names the interfaces that work.";
    }
    return {};
  }

  /// The collective that the job is stuck in, if any.
  std::optional<std::string> collective() const {
    if (verdict_.collective != 0) return label_of(verdict_.witness, verdict_.collective);
    const Ranks ranks = waiting();
    if (ranks.empty()) return {};
    const int rank = witness_.status.position.waiting ? verdict_.witness : ranks.front();
    return label_of(rank, position_of(rank).collectives);
  }

  /// Whether the error is no one rank's: all have it, or its message names the culprits.
  bool is_shared() const {
    return witness_.status.fate == Fate::failed_jointly || with_same_error().size() == states_.size();
  }

 private:
  const Position& position_of(int rank) const { return states_[rank].answer->status.position; }
  std::string phase_of(int rank) const { return fmt::format("during '{}'", position_of(rank).phase.view()); }
  std::string label_of(int rank, std::uint64_t number) const {
    return std::string(position_of(rank).call(number).label.view());
  }

  std::string name(const Ranks& ranks) const { return name_ranks(states_, ranks); }

  Ranks with_same_error() const {
    Ranks ranks = verdict_.culprits;
    std::erase_if(ranks, [&](int rank) { return states_[rank].answer->message != witness_.message; });
    return ranks;
  }

  Ranks waiting() const {
    Ranks ranks;
    for (int rank = 0; rank < std::ssize(states_); ++rank) {
      if (states_[rank].answer && position_of(rank).waiting) ranks.push_back(rank);
    }
    return ranks;
  }

  std::string who_waits() const {
    const Ranks ranks = waiting();
    return ranks.empty() ? "" : fmt::format(", with {} waiting in '{}'", format_ranks(ranks), *collective());
  }

  std::string list_deaths() const {
    Ranks dead;
    Ranks woken;
    for (const int rank : verdict_.culprits) (states_[rank].answer ? woken : dead).push_back(rank);
    return name(dead) + " died" + (woken.empty() ? "" : fmt::format(" with {} frozen", name(woken)));
  }

  Ranks with_stuck_gpu() const {
    Ranks ranks = verdict_.culprits;
    std::erase_if(ranks, [&](int rank) { return !states_[rank].answer || position_of(rank).busy_gpu.view().empty(); });
    return ranks;
  }

  std::string list_delays() const {
    Ranks silent;
    Ranks stalled;
    for (const int rank : verdict_.culprits) (states_[rank].answer ? stalled : silent).push_back(rank);
    std::vector<std::string> parts;
    if (!silent.empty()) parts.push_back(name(silent) + " gave no sign of life");
    for (const int rank : with_stuck_gpu()) {
      std::erase(stalled, rank);
      parts.push_back(
          fmt::format("the GPU at {} of {} finished no kernel", position_of(rank).busy_gpu.view(), name({rank})));
    }
    if (!stalled.empty()) parts.push_back(fmt::format("{} made no progress {}", name(stalled), phase_of(stalled[0])));
    return fmt::format("{} for {}", fmt::join(parts, " and "), format_seconds(verdict_.seconds));
  }

  std::string list_collectives() const {
    std::map<std::uint64_t, Ranks> by_history;
    for (int rank = 0; rank < std::ssize(states_); ++rank) {
      if (!states_[rank].answer || !position_of(rank).remembers(verdict_.collective)) continue;
      by_history[position_of(rank).call(verdict_.collective).history].push_back(rank);
    }
    std::vector<Ranks> groups;
    for (const auto& [history, ranks] : by_history) groups.push_back(ranks);
    std::ranges::sort(groups);
    std::vector<std::string> parts;
    for (const Ranks& ranks : groups) {
      const CollectiveCall& call = position_of(ranks.front()).call(verdict_.collective);
      const std::string size = call.bytes == 0 ? "" : " of " + format_count(call.bytes, "byte");
      parts.push_back(fmt::format("'{}'{} on {}", call.label.view(), size, format_ranks(ranks)));
    }
    return format_list(parts);
  }

  RankStates states_;
  const Verdict& verdict_;
  const Reply& witness_;
};

std::string stack_of_a_culprit(RankStates states, const Verdict& verdict) {
  for (const int rank : verdict.culprits) {
    if (!states[rank].answer || states[rank].answer->stack.empty()) continue;
    return fmt::format("\n\n  The stack of rank {}:{}", rank, states[rank].answer->stack);
  }
  return {};
}

}  // namespace

std::string write_warning(RankStates states, const Verdict& verdict, double limit_seconds) {
  std::string warning = "warning: " + Narrator(states, verdict).cause();
  if (std::isfinite(limit_seconds)) warning += ". The job ends if that lasts " + format_seconds(limit_seconds);
  return warning;
}

std::string write_report(RankStates states, const Verdict& verdict) {
  const Narrator narrator(states, verdict);
  std::string report = "error: " + narrator.cause();
  const bool speaks_for_itself =
      verdict.kind == FailureKind::input || verdict.kind == FailureKind::storage || states.size() == 1;
  if (verdict.cause == Cause::error && speaks_for_itself) return report;
  report += "\n" + write_rank_table(states, verdict);
  report += stack_of_a_culprit(states, verdict);
  return narrator.advice().empty() ? report + "\n" : fmt::format("{}\n\n  {}\n", report, narrator.advice());
}

Result result_of(RankStates states, const Verdict& verdict) {
  const Narrator narrator(states, verdict);
  const Position& position = states[verdict.witness].answer->status.position;
  Failure failure{verdict.kind, narrator.cause(), position.step(), narrator.collective()};
  for (const int rank : verdict.culprits) failure.culprits.push_back({rank, states[rank].host});
  return {.ranks = static_cast<int>(states.size()),
          .steps = position.steps_done,
          .samples = position.samples_done,
          .failure = failure};
}

}  // namespace lockstep
