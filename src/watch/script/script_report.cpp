#include "watch/script/script_report.hpp"

#include <fmt/format.h>

#include <cmath>
#include <csignal>
#include <functional>

#include "core/process_status.hpp"
#include "core/text.hpp"
#include "watch/rank_table.hpp"
#include "watch/script/python_stacks.hpp"
#include "watch/script/rank_groups.hpp"
#include "watch/script/script_tables.hpp"
#include "watch/script/wait_graph.hpp"
#include "watch/straggler.hpp"

namespace lockstep {
namespace {

constexpr std::string_view kAdviceOnSizes =
    "Make every rank call the same collectives with tensors of the same size. Pad those that differ, or use "
    "all_gather_object. If one rank does more steps, as in generation, the others must keep calling the model. If "
    "a batch leaves a parameter of DDP unused, pass find_unused_parameters=True.";

std::string name_scripts(ScriptRanks ranks, std::span<const int> named) {
  std::vector<std::string> hosts;
  std::vector<std::string> tasks;
  for (const int rank : named) {
    hosts.push_back(ranks[rank].process.host);
    if (!ranks[rank].task.empty()) tasks.push_back(ranks[rank].task);
  }
  return tasks.empty() ? name_ranks(named, hosts) : fmt::format("{} ({})", format_ranks(named), format_list(tasks));
}

std::string describe_abort(const ScriptRank& rank, const std::string& name) {
  const auto [got, expected] = rank.process.aborted_on_bytes;
  const std::string line = users_line(rank.script.stack);
  return fmt::format("the ranks' tensors differ in size: {} got {} where it expected {}{}, and Gloo aborted it", name,
                     format_count(got, "byte"), format_count(expected), line.empty() ? "" : ", at " + line);
}

class ScriptNarrator {
 public:
  ScriptNarrator(ScriptRanks ranks, const ScriptVerdict& verdict)
      : ranks_(ranks),
        verdict_(verdict),
        witness_(ranks[verdict.witness]),
        held_up_(held_up_ranks(ranks)),
        who_(name_scripts(ranks, verdict.culprits)),
        time_(format_seconds(verdict.seconds)) {}

  std::string cause() const {
    switch (verdict_.cause) {
      case ScriptCause::raised:
        return fmt::format("{}: {}", who_, witness_.script.uncaught.summary);
      case ScriptCause::signalled:
        return describe_signal();
      case ScriptCause::different_sizes:
        return describe_sizes();
      case ScriptCause::deadlock:
        return describe_deadlock();
      case ScriptCause::left_early:
        return describe_early_end();
      case ScriptCause::silent:
        return fmt::format("{} gave no sign of life for {}{}", who_, time_, and_waiters());
      case ScriptCause::cut_off:
        return fmt::format("{} could not be reached from other hosts for {}{}", who_, time_, and_waiters());
      case ScriptCause::broken_link:
        return fmt::format("the hosts of {} could not reach each other for {}{}", who_, time_, and_waiters());
      case ScriptCause::never_joined:
        return describe_closed_address().value_or(describe_absence());
      case ScriptCause::stalled:
        return fmt::format("{} kept {} for {}", who_, waiters(), time_);
      case ScriptCause::unfinished:
        return describe_closed_address().value_or(
            fmt::format("no rank is missing, but with {}, none has finished it in {}", waiters(), time_));
      case ScriptCause::hangs_at_exit:
        return fmt::format("the script has ended, but {} did not exit in {}", who_, time_);
      case ScriptCause::standstill:
        if (!verdict_.culprits.empty())
          return fmt::format("the other ranks have ended, and {} did not move for {}", who_, time_);
        return fmt::format("no rank has moved for {}{}", time_, and_waiters());
    }
    return {};
  }

  std::string advice() const {
    const std::string_view cure = cure_for_the_stacks();
    if (verdict_.cause != ScriptCause::deadlock) return std::string(cure.empty() ? general_advice() : cure);
    if (any_rank([](const ScriptRank& rank) { return !rank.script.handled.summary.empty(); }))
      return "Mend the exception that is being handled. Clean-up after an exception must not wait for other ranks.";
    // The rank whose stack has a well-known cure may be the innocent one.
    return fmt::format("{}{}{}", general_advice(), cure.empty() ? "" : "\n  ", cure);
  }

  std::optional<std::string> collective() const {
    const std::string& call = ranks_[waiter()].script.wait.call;
    return call.empty() ? std::nullopt : std::optional(call);
  }

 private:
  template <class Predicate>
  bool any_rank(Predicate holds) const {
    return std::ranges::any_of(ranks_, holds);
  }

  // Where a stack shows a well-known hang, the package has sent its cure along.
  std::string_view cure_for_the_stacks() const {
    using enum ScriptCause;
    if (std::ranges::count(std::array{deadlock, different_sizes, stalled, standstill}, verdict_.cause) == 0) return "";
    for (const int rank : verdict_.culprits) {
      if (!ranks_[rank].script.advice.empty()) return ranks_[rank].script.advice;
    }
    for (const ScriptRank& rank : verdict_.cause == stalled ? ScriptRanks() : ranks_) {
      if (!rank.script.advice.empty()) return rank.script.advice;
    }
    return "";
  }

  std::string_view general_advice() const {
    switch (verdict_.cause) {
      case ScriptCause::raised:
        return "";
      case ScriptCause::signalled:
        if (verdict_.kind == FailureKind::internal) return "Run Python with -X faulthandler to see where it crashes.";
        [[fallthrough]];
      case ScriptCause::left_early:
        return verdict_.kind == FailureKind::silent
                   ? "Look in that host's dmesg for the out-of-memory killer, and in the scheduler's log for a limit."
                   : "Look for an exit, or a collective, on some ranks only. And make every rank take the same number "
                     "of steps: give all as many batches, as DistributedSampler "
                     "does, or set steps_per_epoch in Keras. DDP also has join().";
      case ScriptCause::different_sizes:
        return kAdviceOnSizes;
      case ScriptCause::deadlock:
        if (witness_.script.wait.is_point_to_point(verdict_.witness, ranks_.size())) {
          return "Match each send with a receive of the same peer and tag. Where two ranks send to each other, one "
                 "must "
                 "receive first, or use a call that does not block.";
        }
        return "Make every rank of a group call the same collectives, in the same order and with the same sizes. Look "
               "for a branch on the rank or on local data.";
      case ScriptCause::silent:
        return "A rank that is silent is frozen or cut off. On its host, look at ps (state T or D), dmesg and the "
               "links.";
      case ScriptCause::cut_off:
      case ScriptCause::broken_link:
        return "Look at the firewalls, routes and switch ports there. Packets must pass both ways.";
      case ScriptCause::never_joined:
        return "Check that the script starts on every host, and that all ranks are given the same addresses.";
      case ScriptCause::stalled:
        return "The stacks show what that rank does. If it is only slow, the job will continue.";
      case ScriptCause::unfinished:
        return witness_.script.wait.on_gpu
                   ? "Every host has queued it, but a GPU may be stuck in an earlier kernel. Look for Xid errors in "
                     "dmesg, and in nvidia-smi for a GPU that differs. If none does, check NCCL_SOCKET_IFNAME and the "
                     "links."
                   : "The ranks are alive, but their messages do not arrive. Check their addresses, GLOO_SOCKET_IFNAME "
                     "and the firewalls. lockstep doctor names the interfaces that work.";
      case ScriptCause::hangs_at_exit:
        return "Python waits at its exit for child processes, and for threads that are no daemons. Stop those first.";
      case ScriptCause::standstill:
        return "The stacks show what each rank waits for. If that is only slow, the job will continue.";
    }
    return {};
  }

  int waiter() const { return seconds_held_up(witness_) > 0 || held_up_.empty() ? verdict_.witness : held_up_.front(); }

  std::string waiters() const {
    const std::string& call = ranks_[waiter()].script.wait.call;
    std::vector<int> ranks = held_up_;
    std::erase_if(ranks, [&](int rank) { return ranks_[rank].script.wait.call != call; });
    return ranks.empty() ? "" : fmt::format("{} waiting in '{}'", format_ranks(ranks), call);
  }

  std::string and_waiters() const { return held_up_.empty() ? "" : ", with " + waiters(); }

  std::string describe_signal() const {
    const int signal = witness_.process.signal;
    if (signal == SIGTERM) return who_ + " got SIGTERM";
    if (signal == SIGKILL) return fmt::format("{} died of SIGKILL{}", who_, and_waiters());
    return fmt::format("{} crashed with {}", who_, name_signal(signal));
  }

  std::string describe_call(int rank, const ScriptWait& wait) const {
    const LedgerEntry* const entry = ranks_[rank].script.entry(wait.group, wait.number);
    if (entry == nullptr) return wait.call.empty() ? "" : fmt::format("'{}'", wait.call);
    return fmt::format("'{}'{}{}", entry->name, entry->sizes.empty() ? "" : " of ", entry->sizes);
  }

  template <class Describe>
  static std::string list_calls(const std::vector<int>& ranks, Describe describe) {
    std::vector<std::string> parts;
    for (const auto& [call, members] : group_ranks(ranks, describe))
      parts.push_back(fmt::format("{} on {}", call, format_ranks(members)));
    return format_list(parts);
  }

  std::string describe_sizes() const {
    const std::string calls = list_calls(
        scripts_where(ranks_, [](const ScriptRank& rank) { return rank.has_echoed() || seconds_held_up(rank) > 0; }),
        [&](int rank) {
          const std::vector<Ledger>& ledgers = ranks_[rank].script.ledgers;
          return ledgers.empty()
                     ? ""
                     : describe_call(rank, {.group = ledgers[0].group, .number = ledgers[0].entries.back().number});
        });
    const std::string abort = describe_abort(witness_, name_scripts(ranks_, std::array{verdict_.witness}));
    return calls.empty() ? abort : fmt::format("{}. The others were in {}", abort, calls);
  }

  std::string describe_deadlock() const {
    if (const std::optional<ScriptWait> at = find_difference(ranks_)) {
      return fmt::format(
          "the ranks are in different collectives, at #{} of group {}: {}", at->number, at->group,
          list_calls(expand(at->peers, ranks_.size()), [&](int rank) { return describe_call(rank, *at); }));
    }
    const auto describe = [&](int rank) {
      const ScriptWait& wait = ranks_[rank].script.wait;
      if (!wait.group.empty()) return fmt::format("{} in group {}", describe_call(rank, wait), wait.group);
      const std::vector<int> peers = expand(wait.peers, ranks_.size());
      return fmt::format("'{}'{}", wait.call, peers.size() == ranks_.size() ? "" : " with " + format_ranks(peers));
    };
    return fmt::format("the ranks have waited for each other for {}: {}", time_, list_calls(held_up_, describe));
  }

  std::string describe_early_end() const {
    const ScriptRank& culprit = ranks_[verdict_.culprits.front()];
    const std::string how =
        culprit.has_vanished()          ? "died"
        : culprit.process.exit_code > 0 ? fmt::format("left early, with exit code {}", culprit.process.exit_code)
        : culprit.script.has_ended || culprit.is(Presence::gone) ? "left early, having ended its script"
                                                                 : "left early, having destroyed its process group";
    if (const std::vector<int> hit = scripts_where(ranks_, [](const ScriptRank& rank) { return rank.has_echoed(); });
        !hit.empty())
      return fmt::format("{} {} while {} still needed it", who_, how, format_ranks(hit));
    if (held_up_.empty()) return fmt::format("{} {}, and no other rank has moved for {}", who_, how, time_);
    return fmt::format("{} {}{}", who_, how, and_waiters());
  }

  // If rank 0 is known not to have come that far, that says more.
  std::optional<std::string> describe_closed_address() const {
    const auto refused =
        std::ranges::find_if(held_up_, [&](int rank) { return ranks_[rank].script.wait.nobody_listens; });
    if (refused == held_up_.end() || (ranks_[0].is(Presence::present) && !ranks_[0].script.wait.is_joining)) return {};
    const ScriptWait& wait = ranks_[*refused].script.wait;
    return fmt::format("nothing listens at {}, where rank {} has looked for rank 0 for {} in {}", wait.address,
                       *refused, time_, wait.call);
  }

  std::string describe_absence() const {
    const ScriptWait& wait = witness_.script.wait;
    const bool may_be_lost = !wait.address.empty() && ranks_[verdict_.culprits.front()].is(Presence::unheard);
    return fmt::format("{} did not reach {} in {}{}", who_, wait.call, time_,
                       may_be_lost ? ", or cannot connect to " + wait.address : "");
  }

  ScriptRanks ranks_;
  const ScriptVerdict& verdict_;
  const ScriptRank& witness_;
  std::vector<int> held_up_;
  std::string who_;
  std::string time_;
};

std::uint64_t steps_of(const ScriptRank& rank) { return std::max<std::int64_t>(rank.script.step, 0); }

}  // namespace

std::string write_script_report(ScriptRanks ranks, const ScriptVerdict& verdict) {
  const ScriptNarrator narrator(ranks, verdict);
  std::string report = (verdict.is_certain() ? "error: " : "warning: ") + narrator.cause();
  if (!verdict.is_certain() && std::isfinite(verdict.limit_after))
    report += ". The job ends if that lasts " + format_seconds(verdict.limit_after);
  report += "\n" + write_script_tables(ranks, verdict.culprits);
  if (verdict.cause == ScriptCause::raised)
    report += fmt::format("\n\n  The exception of rank {}:{}", verdict.witness,
                          ranks[verdict.witness].script.uncaught.traceback);
  return narrator.advice().empty() ? report + "\n" : fmt::format("{}\n\n  {}\n", report, narrator.advice());
}

std::string write_own_abort(const ScriptRank& own, int rank) {
  const std::string name = name_ranks(std::array{rank}, std::array{own.process.host});
  return fmt::format("error: {}\n\n  {}\n", describe_abort(own, name), kAdviceOnSizes);
}

std::string write_stacks_at_abort(ScriptRanks ranks, int survivor) {
  const std::vector<int> aborted = scripts_where(ranks, std::mem_fn(&ScriptRank::has_aborted_on_size));
  const std::string& advice = ranks[survivor].script.advice;
  return fmt::format("when Gloo aborted {}, the ranks stood here:{}\n{}", format_ranks(aborted),
                     write_stacks(ranks, aborted), advice.empty() ? "" : fmt::format("\n  {}\n", advice));
}

std::string write_script_status(ScriptRanks ranks) {
  const std::optional<ScriptVerdict> verdict = judge_scripts(ranks, {.timeout = 2});
  const bool is_due = verdict && verdict->is_due();
  return fmt::format("{}\n{}\n", is_due ? ScriptNarrator(ranks, *verdict).cause() : "the job is moving",
                     write_script_tables(ranks, is_due ? verdict->culprits : std::vector<int>()));
}

Result result_of(ScriptRanks ranks, const ScriptVerdict& verdict) {
  const ScriptNarrator narrator(ranks, verdict);
  const ScriptRank& witness = ranks[verdict.witness];
  Failure failure{verdict.kind, narrator.cause(),
                  witness.script.step < 0 ? std::nullopt : std::optional(steps_of(witness)), narrator.collective()};
  for (const int rank : verdict.culprits) failure.culprits.push_back({rank, ranks[rank].process.host});
  return {.ranks = static_cast<int>(ranks.size()), .steps = steps_of(witness), .failure = failure};
}

Result result_at_the_end(ScriptRanks ranks) {
  Result result{.ranks = static_cast<int>(ranks.size()), .steps = steps_of(ranks[0])};
  const std::vector<int> failed =
      scripts_where(ranks, [](const ScriptRank& rank) { return rank.process.exit_code > 0; });
  if (!failed.empty()) {
    const ProcessState& first = ranks[failed[0]].process;
    result.failure = {.message = fmt::format("rank {} on {} exited with {}", failed[0], first.host, first.exit_code),
                      .culprits{{failed[0], first.host}}};
    return result;
  }
  std::vector<double> waited;
  for (const ScriptRank& rank : ranks) waited.push_back(rank.script.waited_seconds);
  const ScriptState& first = ranks[0].script;
  // Three standard deviations of a difference between two sampled times.
  const double noise_seconds = 3 * std::sqrt(first.run_seconds * first.sample_seconds / 2);
  result.straggler = find_straggler(waited, first.run_seconds);
  if (result.straggler && result.straggler->seconds < noise_seconds) result.straggler.reset();
  if (result.straggler) result.straggler->host = ranks[result.straggler->rank].process.host;
  return result;
}

}  // namespace lockstep
