#include "watch/verdict.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <set>

namespace lockstep {
namespace {

using Ranks = std::vector<int>;

template <class Predicate>
Ranks answering(RankStates states, Predicate holds) {
  return ranks_where(states, [&](const RankState& state) { return state.answer && holds(state.answer->status); });
}

Ranks with_fate(RankStates states, Fate fate) {
  return answering(states, [&](const Status& status) { return status.fate == fate; });
}

Ranks missing(RankStates states) {
  return ranks_where(states,
                     [](const RankState& state) { return !state.answer && state.attendance == Attendance::missing; });
}

const Status& status_of(RankStates states, int rank) { return states[rank].answer->status; }

// The largest group is believed; among equals, the one with the lowest rank. One that went on outweighs one that ended.
Verdict blame_the_odd(RankStates states, std::uint64_t number, const std::map<std::uint64_t, Ranks>& by_history) {
  const auto ended = [&](const Ranks& group) {
    return status_of(states, group.front()).position.call(number).label.view() == kEndOfJob;
  };
  const auto weight = [&](const auto& entry) {
    return std::tuple(!ended(entry.second), entry.second.size(), -entry.second.front());
  };
  const Ranks& believed = std::ranges::max_element(by_history, {}, weight)->second;
  Verdict verdict{Cause::finished_early, FailureKind::absent, {}, 0, believed.front(), number};
  for (const auto& [history, group] : by_history) {
    if (&group == &believed) continue;
    verdict.culprits.insert(verdict.culprits.end(), group.begin(), group.end());
    if (ended(group)) continue;
    verdict.cause = Cause::different_collectives;
    verdict.kind = FailureKind::mismatch;
  }
  std::ranges::sort(verdict.culprits);
  return verdict;
}

std::optional<Verdict> find_divergence(RankStates states) {
  std::map<std::uint64_t, std::map<std::uint64_t, Ranks>> by_number_and_history;
  for (const int rank : answering(states, [](const Status&) { return true; })) {
    const Position& position = status_of(states, rank).position;
    const std::uint64_t kept = std::min<std::uint64_t>(position.collectives, position.calls.size());
    for (std::uint64_t number = position.collectives - kept + 1; number <= position.collectives; ++number) {
      by_number_and_history[number][position.call(number).history].push_back(rank);
    }
  }
  for (const auto& [number, by_history] : by_number_and_history) {
    if (by_history.size() > 1) return blame_the_odd(states, number, by_history);
  }
  return {};
}

/// Finds what has held the job up.
class Delays {
 public:
  Delays(RankStates states, double min_seconds)
      : states_(states),
        min_seconds_(min_seconds),
        waiting_(answering(states, [](const Status& status) { return status.position.waiting; })) {
    const Ranks all = answering(states, [](const Status&) { return true; });
    witness_ = waiting_.empty() ? all.front() : std::ranges::max(waiting_, {}, [&](int rank) { return idle(rank); });
    longest_wait_ = waiting_.empty() ? 0 : idle(witness_);
    for (const int rank : all) {
      apart_ = std::min<double>(apart_, status_of(states, rank).apart_seconds);
      all_idle_ = std::min(all_idle_, idle(rank));
      mended_ = std::min<double>(mended_, status_of(states, rank).mended_seconds);
    }
  }

  std::optional<Verdict> find() const {
    if (const Ranks ranks = missing(states_); !ranks.empty() && longest_wait_ >= min_seconds_) {
      return Verdict{Cause::never_joined, FailureKind::absent, ranks, longest_wait_, witness_};
    }
    // Pings also go unanswered by a rank that is silent, but they begin later than its silence.
    const std::optional<Verdict> broken = find_broken_link(states_);
    const std::optional<Verdict> absent = find_silent_or_stalled();
    if (absent && (!broken || broken->seconds < absent->seconds + 1)) return absent;
    if (broken) return broken->seconds >= min_seconds_ ? broken : std::nullopt;
    const std::optional<Verdict> deadlock = find_deadlock();
    return deadlock ? std::optional(unless_a_launcher_is_frozen(*deadlock)) : std::nullopt;
  }

 private:
  std::optional<Verdict> find_silent_or_stalled() const {
    std::optional<Verdict> silent = find_silent();
    const std::optional<Verdict> stalled = find_stalled();
    if (!silent) return stalled ? std::optional(unless_a_launcher_is_frozen(*stalled)) : std::nullopt;
    if (stalled && silent->cause == Cause::unnamed) return stalled;
    if (stalled) {
      silent->culprits.insert(silent->culprits.end(), stalled->culprits.begin(), stalled->culprits.end());
      std::ranges::sort(silent->culprits);
      silent->seconds = std::max(silent->seconds, stalled->seconds);
    }
    return silent;
  }

  double idle(int rank) const { return status_of(states_, rank).idle_seconds; }

  std::optional<Verdict> find_silent() const {
    const std::vector<std::optional<double>> heard = last_heard(states_);
    Verdict verdict{Cause::silent, FailureKind::silent, {}, 0, witness_};
    Ranks never_heard;
    for (const int rank : ranks_where(states_, [](const RankState& state) { return !state.answer; })) {
      if (!heard[rank]) {
        never_heard.push_back(rank);
      } else if (const double seconds = std::min(*heard[rank], apart_); seconds >= min_seconds_) {
        verdict.culprits.push_back(rank);
        verdict.seconds = std::max(verdict.seconds, seconds);
      }
    }
    // A firewall may stop the heartbeats and not MPI, so a rank that was never heard counts only once it is missed.
    if (verdict.culprits.empty() && !never_heard.empty()) verdict.seconds = std::min(longest_wait_, apart_);
    if (verdict.seconds < min_seconds_) return {};
    if (!never_heard.empty() && states_[never_heard.front()].attendance == Attendance::unknown) {
      return Verdict{Cause::unnamed, FailureKind::absent, {}, verdict.seconds, witness_};
    }
    verdict.culprits.insert(verdict.culprits.end(), never_heard.begin(), never_heard.end());
    std::ranges::sort(verdict.culprits);
    return verdict;
  }

  std::optional<Verdict> find_stalled() const {
    const Ranks ranks = answering(
        states_, [&](const Status& status) { return !status.position.waiting && status.idle_seconds >= min_seconds_; });
    if (ranks.empty()) return {};
    const int longest = std::ranges::max(ranks, {}, [&](int rank) { return idle(rank); });
    return Verdict{Cause::stalled, FailureKind::stalled, ranks, idle(longest), longest};
  }

  // The ranks wait for their launcher to take their output, and at the job's start and end.
  Verdict unless_a_launcher_is_frozen(const Verdict& verdict) const {
    const Ranks ranks = answering(states_, [](const Status& status) { return !status.frozen_launcher.view().empty(); });
    return ranks.empty() ? verdict
                         : Verdict{Cause::frozen_launcher, FailureKind::silent, ranks, verdict.seconds, ranks.front()};
  }

  std::optional<Verdict> find_deadlock() const {
    if (waiting_.size() < states_.size()) return {};
    // The time counts afresh when a link comes back, but one that keeps flapping must not put the end off for ever.
    const double seconds = std::max(std::min(all_idle_, mended_), all_idle_ / 4);
    if (seconds < min_seconds_) return {};
    // Some ranks may have got through a collective in which the others are stuck.
    const auto progress = [&](int rank) { return status_of(states_, rank).position.collectives; };
    const int last = std::ranges::min(waiting_, {}, progress);
    Ranks behind =
        answering(states_, [&](const Status& status) { return status.position.collectives == progress(last); });
    if (behind.size() == states_.size()) behind.clear();
    return Verdict{Cause::network, FailureKind::network, {}, seconds, last, 0, behind};
  }

  RankStates states_;
  double min_seconds_;
  Ranks waiting_;
  int witness_ = 0;
  double longest_wait_ = 0;
  double apart_ = std::numeric_limits<double>::infinity();
  double all_idle_ = apart_;  ///< Since any rank that answered advanced.
  double mended_ = apart_;
};

std::optional<Verdict> find_own_fault(RankStates states) {
  if (Ranks ranks = with_fate(states, Fate::crashed); !ranks.empty()) {
    return Verdict{Cause::crash, FailureKind::internal, ranks, 0, ranks.front()};
  }
  if (Ranks ranks = with_fate(states, Fate::failed); !ranks.empty()) {
    return Verdict{Cause::error, status_of(states, ranks.front()).kind, ranks, 0, ranks.front()};
  }
  if (const Ranks ranks = with_fate(states, Fate::failed_jointly); !ranks.empty()) {
    const Ranks blamed = answering(states, [](const Status& status) { return status.blamed; });
    return Verdict{Cause::error, status_of(states, ranks.front()).kind, blamed, 0, ranks.front()};
  }
  if (Ranks ranks = with_fate(states, Fate::left); !ranks.empty()) {
    return Verdict{Cause::exited, FailureKind::absent, ranks, 0, ranks.front()};
  }
  return {};
}

// When a rank dies, the others get SIGTERM from the launcher or an error from MPI. Those who no longer answer are why.
std::optional<Verdict> find_echo(RankStates states) {
  const Ranks terminated = with_fate(states, Fate::terminated);
  const Ranks echoed = with_fate(states, Fate::echoed);
  if (terminated.empty() && echoed.empty()) return {};
  const Ranks told = answering(
      states, [](const Status& status) { return status.is_told_to_end && !status.position.stops_on_sigterm; });
  if (!told.empty()) return Verdict{Cause::terminated, FailureKind::silent, told, 0, told.front()};
  const int witness = echoed.empty() ? terminated.front() : echoed.front();
  if (Ranks ranks = missing(states); !ranks.empty()) {
    // A launcher that is ending the job introduces nobody, so a rank that lives may be among several that are missing.
    if (ranks.size() > 1) ranks.clear();
    return Verdict{Cause::gone_before_joining, FailureKind::absent, ranks, 0, witness};
  }
  const Ranks gone = ranks_where(states, [](const RankState& state) { return !state.answer; });
  const std::vector<std::optional<double>> heard = last_heard(states);
  const auto was_there = [&](int rank) {
    return heard[rank] ||
           (status_of(states, witness).position.starting && states[rank].attendance == Attendance::joined);
  };
  if (std::ranges::any_of(gone, was_there)) {
    // The launcher wakes a frozen rank as it ends the job.
    const auto was_lost = [](const RankState& state) { return !state.answer || state.answer->status.was_frozen; };
    return Verdict{Cause::killed, FailureKind::silent, ranks_where(states, was_lost), 0, witness};
  }
  if (!echoed.empty()) return Verdict{Cause::error, status_of(states, witness).kind, echoed, 0, witness};
  const auto will_stop = [&](int rank) { return status_of(states, rank).position.stops_on_sigterm; };
  if (std::ranges::all_of(terminated, will_stop)) return {};
  return Verdict{Cause::terminated, FailureKind::silent, terminated, 0, witness};
}

}  // namespace

// The one that has been so for longest. If one of its ends has lost other links too, that host alone is to blame.
std::optional<Verdict> find_broken_link(RankStates states) {
  const auto longest = [&](int rank) { return status_of(states, rank).unreached[0].seconds; };
  const Ranks pingers = answering(states, [](const Status& status) { return status.unreached[0].seconds > 0; });
  if (pingers.empty()) return {};
  const int near = std::ranges::max(pingers, {}, longest);
  const int far = status_of(states, near).unreached[0].rank;
  std::map<std::string_view, std::set<std::string_view>> lost;
  for (const int rank : pingers) {
    for (const Unreached& other : status_of(states, rank).unreached) {
      if (other.seconds < longest(near) / 2) continue;
      lost[states[rank].host].insert(states[other.rank].host);
      lost[states[other.rank].host].insert(states[rank].host);
    }
  }
  const std::string& near_host = states[near].host;
  const std::string& far_host = states[far].host;
  const auto is_third = [&](const RankState& state) { return state.host != near_host && state.host != far_host; };
  const std::size_t near_lost = lost[near_host].size();
  const std::size_t far_lost = lost[far_host].size();
  const bool blames_far = far_lost >= near_lost || (far_lost > 1 && !states[far].answer);
  const bool blames_near = !blames_far || (far_lost == 1 && std::ranges::any_of(states, is_third));
  const Ranks ranks = ranks_where(states, [&](const RankState& state) {
    return (blames_near && state.host == near_host) || (blames_far && state.host == far_host);
  });
  double seconds = longest(near);
  for (const RankState& state : states) {
    if (state.answer) seconds = std::min<double>(seconds, state.answer->status.idle_seconds);
  }
  return blames_near && blames_far ? Verdict{Cause::broken_link, FailureKind::network, ranks, seconds, near}
                                   : Verdict{Cause::cut_off, FailureKind::silent, ranks, seconds, near};
}

std::optional<Verdict> judge(RankStates states, double min_seconds) {
  for (const auto find : {find_divergence, find_own_fault, find_echo}) {
    if (std::optional<Verdict> verdict = find(states)) return verdict;
  }
  return Delays(states, min_seconds).find();
}

bool is_conclusive(RankStates states, const Verdict& verdict) {
  const Status& witness = status_of(states, verdict.witness);
  const std::uint64_t last_collective = verdict.collective != 0 ? verdict.collective : witness.position.collectives + 1;
  const auto on_its_way = [&](const Status& status) {
    if (status.fate != Fate::running) return false;
    return verdict.cause == Cause::terminated || !status.position.waiting ||
           status.position.collectives < last_collective;
  };
  const bool concerns_others = verdict.cause != Cause::killed && verdict.cause != Cause::gone_before_joining;
  return !concerns_others || answering(states, on_its_way).empty();
}

std::vector<std::optional<double>> last_heard(RankStates states) {
  const auto ranks = static_cast<int>(states.size());
  std::vector<std::optional<double>> heard(ranks);
  for (const int rank : answering(states, [](const Status&) { return true; })) {
    heard[rank] = 0;
    for (int link = 0; link < link_count(ranks); ++link) {
      const double seconds = status_of(states, rank).silence_seconds[link];
      std::optional<double>& minimum = heard[watched_by(rank, link, ranks)];
      if (seconds != kNeverHeard) minimum = std::min(seconds, minimum.value_or(seconds));
    }
  }
  return heard;
}

}  // namespace lockstep
