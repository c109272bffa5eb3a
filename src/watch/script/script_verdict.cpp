#include "watch/script/script_verdict.hpp"

#include <algorithm>
#include <csignal>
#include <functional>

#include "watch/script/wait_graph.hpp"

namespace lockstep {
namespace {

double or_never(double seconds) { return seconds > 0 ? seconds : ScriptVerdict::kNot; }

/// As opposed to one that has finished.
bool is_dead(const ScriptRank& rank) {
  return rank.is(Presence::gone) && (rank.process.exit_code > 0 || rank.has_vanished());
}

class ScriptJudge {
 public:
  ScriptJudge(ScriptRanks ranks, const ScriptTimeouts& timeouts, const std::optional<Verdict>& link)
      : ranks_(ranks),
        timeout_(or_never(timeouts.timeout)),
        startup_limit_(or_never(timeouts.startup)),
        stall_limit_(or_never(timeouts.stall)),
        link_(link),
        graph_(ranks),
        echoed_(where(&ScriptRank::has_echoed)),
        running_(where(&ScriptRank::runs)) {}

  /// The gravest first.
  std::vector<std::optional<ScriptVerdict>> candidates() const {
    return {find_different_sizes(), find_own_fault(), find_source_of_echo(), find_early_end(),
            find_deadlock(),        find_silence(),   find_delay(),          find_standstill()};
  }

 private:
  template <class Predicate>
  std::vector<int> where(Predicate holds) const {
    return scripts_where(ranks_, [&](const ScriptRank& rank) { return std::invoke(holds, rank); });
  }

  template <class Predicate>
  bool all_are(const std::vector<int>& ranks, Predicate holds) const {
    return std::ranges::all_of(ranks, [&](int rank) { return std::invoke(holds, ranks_[rank]); });
  }

  double still(int rank) const { return ranks_[rank].process.still_seconds; }
  int stillest(const std::vector<int>& ranks) const {
    return std::ranges::max(ranks, {}, [&](int rank) { return still(rank); });
  }

  static ScriptVerdict at_once(ScriptCause cause, FailureKind kind, std::vector<int> culprits, int witness) {
    return {cause, kind, std::move(culprits), witness, 0, 0, 0};
  }

  ScriptVerdict early_end_of(const std::vector<int>& culprits, int witness) const {
    const bool died = ranks_[culprits.front()].has_vanished();
    return at_once(ScriptCause::left_early, died ? FailureKind::silent : FailureKind::absent, culprits, witness);
  }

  std::optional<ScriptVerdict> blame_a_difference(int witness) const {
    const std::optional<ScriptWait> at = find_difference(ranks_);
    if (!at) return {};
    return at_once(ScriptCause::deadlock, FailureKind::mismatch, odd_ranks_in(ranks_, *at), witness);
  }

  // Gloo aborts the rank that gets more bytes than it expects, before that rank's ledger can be read.
  std::optional<ScriptVerdict> find_different_sizes() const {
    const std::vector<int> aborted = where(&ScriptRank::has_aborted_on_size);
    if (aborted.empty()) return {};
    const std::vector<int> others = where(std::not_fn(&ScriptRank::has_aborted_on_size));
    const std::optional<ScriptWait> at = find_difference(ranks_);
    const std::vector<int> odd = at ? odd_ranks_in(ranks_, *at) : others.size() <= aborted.size() ? others : aborted;
    return at_once(ScriptCause::different_sizes, FailureKind::mismatch, odd, aborted.front());
  }

  // A rank that has raised may still be saving, and so may the others if they do not need it.
  std::optional<ScriptVerdict> find_own_fault() const {
    std::vector<int> failed =
        where([](const ScriptRank& rank) { return rank.has_raised() || rank.process.signal != 0; });
    if (failed.empty()) return {};
    const int first = stillest(failed);
    const ScriptRank& culprit = ranks_[first];
    std::erase_if(failed, [&](int rank) {
      return ranks_[rank].process.signal != culprit.process.signal ||
             ranks_[rank].script.uncaught.summary != culprit.script.uncaught.summary;
    });
    const bool was_ended =
        !culprit.has_raised() && (culprit.process.signal == SIGKILL || culprit.process.signal == SIGTERM);
    if (!culprit.has_raised() && !was_ended) {
      if (std::optional<ScriptVerdict> difference = blame_a_difference(first)) return difference;
    }
    const bool is_missed = !graph_.held_up().empty() || running_.empty();
    const double after = !echoed_.empty() || (culprit.is(Presence::gone) && is_missed) ? 0 : timeout_;
    return ScriptVerdict{culprit.has_raised() ? ScriptCause::raised : ScriptCause::signalled,
                         was_ended ? FailureKind::silent : FailureKind::internal,
                         failed,
                         first,
                         still(first),
                         after,
                         after};
  }

  // A connection was closed, or the framework's own timeout has passed.
  std::optional<ScriptVerdict> find_source_of_echo() const {
    if (echoed_.empty()) return {};
    const int witness = stillest(echoed_);
    if (std::optional<ScriptVerdict> difference = blame_a_difference(witness)) return difference;
    const bool timed_out = ranks_[witness].script.uncaught.timed_out_after > 0;
    if (std::optional<ScriptVerdict> delay = timed_out ? find_delay() : std::nullopt) {
      delay->due_after = delay->certain_after = 0;
      return delay;
    }
    std::vector<int> gone = where(
        [](const ScriptRank& rank) { return !rank.has_echoed() && (rank.is_over() || rank.script.has_left_group); });
    if (!gone.empty()) {
      // The others may have caught their own echoes, and then ended.
      if (!all_are(gone, std::not_fn(is_dead))) std::erase_if(gone, [&](int rank) { return !is_dead(ranks_[rank]); });
      return early_end_of(gone, witness);
    }
    if (!where([](const ScriptRank& rank) { return rank.is(Presence::silent); }).empty()) return {};
    return at_once(ScriptCause::raised, FailureKind::internal, {witness}, witness);
  }

  std::optional<ScriptVerdict> find_early_end() const {
    const std::vector<int> ended = graph_.awaited_in_vain();
    if (ended.empty() || !all_are(ended, std::not_fn(&ScriptRank::has_raised))) return {};
    return early_end_of(ended, stillest(graph_.held_up()));
  }

  std::optional<ScriptVerdict> find_deadlock() const {
    const std::vector<int> blocked = graph_.deadlocked();
    if (blocked.empty()) return {};
    const int last = std::ranges::min(blocked, {}, [&](int rank) { return still(rank); });
    return ScriptVerdict{
        ScriptCause::deadlock, FailureKind::mismatch, graph_.odd_among(blocked), last, still(last), timeout_, timeout_};
  }

  // Where a firewall hides that a port is closed, a rank that has finished by os._exit looks the same.
  std::optional<ScriptVerdict> find_silence() const {
    std::vector<int> silent = where([](const ScriptRank& rank) { return rank.is(Presence::silent); });
    if (silent.empty()) return {};
    const auto silence = [&](int rank) { return ranks_[rank].process.silent_seconds; };
    const int longest = std::ranges::max(silent, {}, silence);
    std::erase_if(silent, [&](int rank) { return silence(rank) < silence(longest) / 3; });
    const auto misses_it = [](const ScriptRank& rank) {
      return rank.process.has_agent || rank.process.still_seconds >= 1;
    };
    const int witness = graph_.held_up().empty() ? longest : stillest(graph_.held_up());
    return ScriptVerdict{ScriptCause::silent,
                         FailureKind::silent,
                         silent,
                         witness,
                         silence(longest),
                         timeout_,
                         where(misses_it).empty() ? ScriptVerdict::kNot : timeout_};
  }

  /// A wait that may yet end.
  std::optional<ScriptVerdict> find_delay() const {
    const std::vector<int>& held_up = graph_.held_up();
    if (held_up.empty()) return {};
    const int witness = std::ranges::max(held_up, {}, [&](int rank) { return seconds_held_up(ranks_[rank]); });
    const ScriptWait& wait = ranks_[witness].script.wait;
    ScriptVerdict verdict{.cause = ScriptCause::stalled,
                          .culprits = graph_.roots(),
                          .witness = witness,
                          .seconds = seconds_held_up(ranks_[witness]),
                          .due_after = timeout_,
                          .limit_after = wait.is_joining ? startup_limit_ : stall_limit_};
    const auto is_silent = [](const ScriptRank& rank) { return rank.is(Presence::silent); };
    // Pings also go unanswered by a rank that is frozen, but they begin later than its silence.
    const auto is_beyond_the_link = [&](const ScriptRank& rank) {
      return is_silent(rank) && link_->seconds >= rank.process.silent_seconds + 1;
    };
    if (link_ && !wait.is_joining && all_are(verdict.culprits, is_beyond_the_link)) {
      if (std::optional<ScriptVerdict> broken = find_broken_link()) return broken;
    }
    if (verdict.culprits.empty()) return without_culprit(verdict);
    if (all_are(verdict.culprits, is_silent)) verdict.due_after += 2;  // Its silence counts from a little later.
    blame_those_that_ended(verdict);
    if (wait.is_joining && verdict.cause == ScriptCause::stalled)
      std::tie(verdict.cause, verdict.kind) = std::pair(ScriptCause::never_joined, FailureKind::absent);
    return verdict;
  }

  ScriptVerdict without_culprit(ScriptVerdict verdict) const {
    const ScriptWait& wait = ranks_[verdict.witness].script.wait;
    if (!graph_.has_complete_wait()) {
      verdict.cause = ScriptCause::deadlock;
      verdict.kind = find_difference(ranks_) ? FailureKind::mismatch : FailureKind::stalled;
      verdict.culprits = graph_.odd_among(graph_.held_up());
    } else if (wait.is_joining || !wait.group.empty()) {
      std::tie(verdict.cause, verdict.kind) = std::pair(ScriptCause::unfinished, FailureKind::network);
    } else {
      verdict.cause = ScriptCause::standstill;
    }
    if (ranks_[verdict.witness].script.uncaught.timed_out_after > 0) return verdict;
    for (const int rank : graph_.held_up()) verdict.seconds = std::min(verdict.seconds, seconds_held_up(ranks_[rank]));
    return verdict;
  }

  // A rank that has finished may not be needed. One that has died is.
  void blame_those_that_ended(ScriptVerdict& verdict) const {
    const auto has_ended = [&](int rank) { return ranks_[rank].is_over(); };
    std::vector<int> ended = verdict.culprits;
    std::erase_if(ended, std::not_fn(has_ended));
    if (ended.empty()) return;
    // A message may be due from any of these ranks, and is most likely due from one that still works.
    if (ranks_[verdict.witness].script.wait.is_point_to_point(verdict.witness, ranks_.size()) &&
        ended != verdict.culprits && all_are(ended, std::not_fn(is_dead))) {
      std::erase_if(verdict.culprits, has_ended);
      return;
    }
    verdict.cause = ScriptCause::left_early;
    verdict.kind = early_end_of(ended, verdict.witness).kind;
    verdict.culprits = ended;
    verdict.seconds = std::min(verdict.seconds,
                               ranks_[stillest(ended)].is(Presence::gone) ? still(stillest(ended)) : verdict.seconds);
    if (!all_are(ended, std::not_fn(is_dead))) verdict.certain_after = timeout_;
  }

  std::optional<ScriptVerdict> find_broken_link() const {
    if (!link_ || !all_are(link_->culprits, [](const ScriptRank& rank) {
          return !rank.is(Presence::unheard) && !rank.is(Presence::gone);
        }))
      return {};
    const int witness = stillest(graph_.held_up());
    const bool is_one_host = link_->cause == Cause::cut_off;
    return ScriptVerdict{is_one_host ? ScriptCause::cut_off : ScriptCause::broken_link,
                         link_->kind,
                         link_->culprits,
                         witness,
                         link_->seconds,
                         timeout_,
                         ranks_[witness].script.wait.is_certain ? timeout_ : ScriptVerdict::kNot,
                         stall_limit_};
  }

  /// No rank is known to wait for another, and none moves.
  std::optional<ScriptVerdict> find_standstill() const {
    const std::vector<int> present = where([](const ScriptRank& rank) { return rank.is(Presence::present); });
    if (present.empty() || !graph_.held_up().empty() || find_silence()) return {};
    const int last = std::ranges::min(present, {}, [&](int rank) { return still(rank); });
    ScriptVerdict verdict{.witness = last, .seconds = still(last), .due_after = timeout_};
    // Before they join, ranks may well wait for something else, such as their data.
    if (!all_are(present, [](const ScriptRank& rank) { return !rank.script.has_joined; }))
      verdict.limit_after = stall_limit_;
    if (running_.empty()) {
      // Some frameworks have all ranks meet as they exit, so those that have come least far hold up the rest.
      verdict.cause = ScriptCause::hangs_at_exit;
      verdict.culprits =
          where([](const ScriptRank& rank) { return rank.is(Presence::present) && !rank.script.is_finalizing; });
      if (verdict.culprits.empty()) verdict.culprits = present;
      return verdict;
    }
    verdict.witness = running_.front();
    verdict.culprits = where(is_dead);
    blame_those_that_ended(verdict);
    if (verdict.culprits.empty() && std::ranges::any_of(ranks_, &ScriptRank::is_over)) verdict.culprits = running_;
    return verdict;
  }

  ScriptRanks ranks_;
  double timeout_;
  double startup_limit_;
  double stall_limit_;
  const std::optional<Verdict>& link_;
  WaitGraph graph_;
  std::vector<int> echoed_;
  std::vector<int> running_;
};

}  // namespace

double ScriptVerdict::seconds_left() const {
  double minimum = kNot;
  for (const double after : {due_after, certain_after, limit_after}) {
    if (after > seconds) minimum = std::min(minimum, after - seconds);
  }
  return minimum;
}

// A verdict that will be certain in time is not pre-empted by a vaguer one that is due a little sooner.
std::optional<ScriptVerdict> judge_scripts(ScriptRanks ranks, const ScriptTimeouts& timeouts,
                                           const std::optional<Verdict>& link) {
  std::vector<std::optional<ScriptVerdict>> found = ScriptJudge(ranks, timeouts, link).candidates();
  std::erase(found, std::nullopt);
  if (found.empty()) return {};
  return std::ranges::min(found, {}, [](const std::optional<ScriptVerdict>& verdict) {
    return std::tuple(!verdict->is_certain(), verdict->certain_after == ScriptVerdict::kNot,
                      verdict->is_due() ? 0 : verdict->seconds_left());
  });
}

}  // namespace lockstep
