#include "watch/script/script_verdict.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <utility>

namespace lockstep {
namespace {

constexpr double kSecondsForLatecomers = 5;  // That scripts which have ended wait for one that has not been heard.
constexpr double kSecondsForBytesInFlight = 1;

double idle_seconds_of(RankStates states, int rank) { return states[rank].answer->status.idle_seconds; }

bool has_fate(const RankState& state, Fate fate) { return state.answer && state.answer->status.fate == fate; }

/// All but the largest of `groups`, which is believed. Among equals that is the one with the lowest rank.
template <class Key>
std::vector<int> all_but_the_largest(const std::map<Key, std::vector<int>>& groups) {
  const auto weight = [](const auto& group) { return std::pair(group.second.size(), -group.second.front()); };
  const auto believed = std::ranges::max_element(groups, {}, weight);
  std::vector<int> odd;
  for (const auto& [key, ranks] : groups) {
    if (&ranks != &believed->second) odd.insert(odd.end(), ranks.begin(), ranks.end());
  }
  std::ranges::sort(odd);
  return odd;
}

std::map<std::string, std::vector<int>> ranks_by_signature(RankStates states, const ScriptWait& wait) {
  std::map<std::string, std::vector<int>> groups;
  for (const int rank : expand(wait.peers, static_cast<int>(states.size()))) {
    const LedgerEntry* entry = states[rank].answer ? script_of(states, rank).entry(wait.group, wait.number) : nullptr;
    if (entry != nullptr) groups[entry->signature].push_back(rank);
  }
  return groups;
}

/// Who waits for whom. Ranks in the same wait are one node, so that a large job stays cheap.
class WaitGraph {
 public:
  explicit WaitGraph(RankStates states) : states_(states), held_up_(held_up_ranks(states)) {
    for (const int rank : held_up_) nodes_[script_of(states, rank).wait].ranks.push_back(rank);
    for (auto& [wait, node] : nodes_) {
      node.differs = ranks_by_signature(states, wait).size() > 1;
      for (const int peer : expand(wait.peers, static_cast<int>(states.size()))) {
        if (node.differs || !has_entered(peer, wait)) node.awaited.push_back(peer);
      }
    }
  }

  std::optional<Verdict> find_finished_early() const {
    for (const auto& [wait, node] : nodes_) {
      std::vector<int> ended = node.awaited;
      std::erase_if(ended, [&](int rank) { return !states_[rank].answer || !script_of(states_, rank).ended; });
      const int witness = node.ranks.front();
      const bool has_no_peer_left = (wait.call == "send" || wait.call == "recv") && ended == node.awaited &&
                                    idle_seconds_of(states_, witness) >= kSecondsForBytesInFlight;
      if (ended.empty() || !(wait.is_certain || wait.call == kJoining || has_no_peer_left)) continue;
      return Verdict{Cause::finished_early, FailureKind::absent, ended, 0, witness};
    }
    return {};
  }

  /// Among the ranks that are sure to be blocked, those that wait only for each other.
  std::optional<Verdict> find_certain_deadlock() const {
    std::set<int> blocked;
    for (const auto& [wait, node] : nodes_) {
      if (wait.is_certain && !node.awaited.empty()) blocked.insert(node.ranks.begin(), node.ranks.end());
    }
    for (std::size_t before = 0; std::exchange(before, blocked.size()) != blocked.size();) {
      for (const auto& [wait, node] : nodes_) {
        if (std::ranges::all_of(node.awaited, [&](int rank) { return blocked.contains(rank); })) continue;
        for (const int rank : node.ranks) blocked.erase(rank);
      }
    }
    if (blocked.empty()) return {};
    const int last = std::ranges::min(blocked, {}, [&](int rank) { return idle_seconds_of(states_, rank); });
    return Verdict{Cause::deadlock, FailureKind::mismatch, odd_among({blocked.begin(), blocked.end()}),
                   idle_seconds_of(states_, last), last};
  }

  /// A wait that may yet end.
  std::optional<Verdict> find_delay() const {
    if (held_up_.empty()) return {};
    const int witness = std::ranges::max(held_up_, {}, [&](int rank) { return idle_seconds_of(states_, rank); });
    Verdict verdict{Cause::stalled, FailureKind::stalled, roots(), idle_seconds_of(states_, witness), witness};
    verdict.limit_seconds = verdict.seconds + least_seconds_left();
    const auto has_not_joined = [&](int rank) { return !states_[rank].answer || script_of(states_, rank).starting; };
    const auto needs_nobody = [](const auto& entry) { return entry.second.awaited.empty(); };
    if (verdict.culprits.empty() && std::ranges::any_of(nodes_, needs_nobody)) {
      std::tie(verdict.cause, verdict.kind) = std::pair(Cause::network, FailureKind::network);
    } else if (verdict.culprits.empty()) {
      std::tie(verdict.cause, verdict.culprits) = std::pair(Cause::deadlock, odd_among(held_up_));
    } else if (script_of(states_, witness).starting && std::ranges::all_of(verdict.culprits, has_not_joined)) {
      std::tie(verdict.cause, verdict.kind) = std::pair(Cause::never_joined, FailureKind::absent);
    }
    return verdict;
  }

 private:
  struct Node {
    std::vector<int> ranks;
    std::vector<int> awaited;
    bool differs = false;  ///< Its ranks and their peers have entered different collectives, so all wait for all.
  };

  bool has_entered(int rank, const ScriptWait& wait) const {
    if (!states_[rank].answer) return false;
    const ScriptState& script = script_of(states_, rank);
    if (wait.group.empty()) return script.wait.call == wait.call && script.wait.peers == wait.peers;
    const Ledger* const ledger = script.ledger_of(wait.group);
    return ledger != nullptr && ledger->entries.back().number >= wait.number;
  }

  /// Those who are awaited, and do not wait themselves.
  std::vector<int> roots() const {
    std::set<int> roots;
    for (const auto& [wait, node] : nodes_) roots.insert(node.awaited.begin(), node.awaited.end());
    std::vector<int> ranks;
    std::ranges::set_difference(roots, held_up_, std::back_inserter(ranks));
    return ranks;
  }

  double least_seconds_left() const {
    double least = std::numeric_limits<double>::infinity();
    for (const int rank : held_up_) {
      const double limit = script_of(states_, rank).wait.limit_seconds;
      if (limit > 0) least = std::min(least, limit - idle_seconds_of(states_, rank));
    }
    return least;
  }

  std::vector<int> odd_among(const std::vector<int>& ranks) const {
    std::map<std::tuple<std::string, std::uint64_t, std::string>, std::vector<int>> groups;
    for (const int rank : ranks) {
      const ScriptState& script = script_of(states_, rank);
      const LedgerEntry* const entry = script.entry(script.wait.group, script.wait.number);
      groups[{script.wait.group, script.wait.number, entry != nullptr ? entry->signature : script.wait.call}].push_back(
          rank);
    }
    return all_but_the_largest(groups);
  }

  RankStates states_;
  std::vector<int> held_up_;
  std::map<ScriptWait, Node> nodes_;
};

// Gloo aborts, or closes its connections, when it gets a message of the wrong size.
std::optional<Verdict> blame_a_difference(RankStates states, int witness) {
  const std::optional<ScriptWait> at = find_difference(states);
  if (!at) return {};
  return Verdict{Cause::different_collectives, FailureKind::mismatch,
                 all_but_the_largest(ranks_by_signature(states, *at)), 0, witness};
}

std::optional<Verdict> find_failure(RankStates states) {
  if (const std::optional<Verdict> own = find_own_fault(states)) {
    return own->cause == Cause::crash ? blame_a_difference(states, own->witness).value_or(*own) : own;
  }
  const std::optional<Verdict> echo = find_echo(states);
  if (!echo || echo->cause != Cause::error) return echo;
  // A connection was closed, and all ranks live.
  const std::vector<int> gone = ranks_where(states, [](const RankState& state) {
    if (!state.answer || has_fate(state, Fate::echoed)) return false;
    const ScriptState& script = state.answer->script.value();
    return script.ended || (!script.starting && !script.has_group);
  });
  if (std::optional<Verdict> different = blame_a_difference(states, echo->witness)) return different;
  return gone.empty() ? *echo : Verdict{Cause::finished_early, FailureKind::absent, gone, 0, echo->witness};
}

// One that has never been heard may just lack the package.
std::optional<Verdict> find_silence(RankStates states, double least_seconds) {
  const std::vector<std::optional<double>> heard = last_heard(states);
  const std::vector<int> answering = ranks_where(states, [](const RankState& state) { return state.answer; });
  const auto apart = [&](int rank) { return static_cast<double>(states[rank].answer->status.apart_seconds); };
  const double since_all_met = apart(std::ranges::min(answering, {}, apart));
  Verdict verdict{Cause::silent, FailureKind::silent, {}, 0, answering.front()};
  for (const int rank : ranks_where(states, [](const RankState& state) { return !state.answer; })) {
    const double seconds = std::min(heard[rank].value_or(0), since_all_met);
    if (seconds < least_seconds) continue;
    verdict.culprits.push_back(rank);
    verdict.seconds = std::max(verdict.seconds, seconds);
  }
  return verdict.culprits.empty() ? std::nullopt : std::optional(verdict);
}

/// Once no script that answers still runs, they keep their own exit codes.
std::optional<Verdict> find_the_end(RankStates states) {
  const std::vector<std::optional<double>> heard = last_heard(states);
  const std::vector<int> exited = ranks_where(
      states, [](const RankState& state) { return has_fate(state, Fate::finished) || has_fate(state, Fate::left); });
  if (std::ssize(exited) < std::ranges::count_if(heard, &std::optional<double>::has_value)) return {};
  const auto has_waited = [&](int rank) { return idle_seconds_of(states, rank) >= kSecondsForLatecomers; };
  if (exited.size() < states.size() && !std::ranges::all_of(exited, has_waited)) return {};
  return Verdict{Cause::all_ended, FailureKind::internal, {}, 0, exited.front()};
}

}  // namespace

std::optional<Verdict> judge_scripts(RankStates states, double least_silence_seconds) {
  const auto still_runs = [](const RankState& state) { return state.answer && !state.answer->script->ended; };
  const std::optional<Verdict> failure = find_failure(states);
  const std::optional<Verdict> silence = find_silence(states, least_silence_seconds);
  if (std::ranges::none_of(states, still_runs) && (!failure || failure->cause == Cause::exited)) {
    return silence ? silence : find_the_end(states);
  }
  if (failure) return failure;

  const WaitGraph graph(states);
  if (std::optional<Verdict> early = graph.find_finished_early()) return early;
  if (std::optional<Verdict> deadlock = graph.find_certain_deadlock()) return deadlock;
  const std::optional<Verdict> delay = graph.find_delay();
  if (!delay || delay->seconds >= *delay->limit_seconds) return delay ? delay : silence;
  if (silence) return silence;
  const auto answers = [&](int rank) { return states[rank].answer.has_value(); };
  if (script_of(states, delay->witness).starting || std::ranges::any_of(delay->culprits, answers)) return delay;
  const std::optional<Verdict> broken = find_broken_link(states);
  const std::vector<std::optional<double>> heard = last_heard(states);
  const auto is_watched = [&](int rank) { return heard[rank].has_value(); };
  return broken && std::ranges::all_of(broken->culprits, is_watched) ? broken : delay;
}

void mark_missing(std::span<RankState> states) {
  const auto has_met = [](const RankState& state) { return state.answer && !state.answer->script->starting; };
  if (std::ranges::any_of(states, has_met)) return;
  const std::vector<std::optional<double>> heard = last_heard(states);
  for (std::size_t rank = 0; rank < states.size(); ++rank) {
    if (!heard[rank]) states[rank].attendance = Attendance::missing;
  }
}

std::optional<ScriptWait> find_difference(RankStates states) {
  std::map<std::pair<std::string_view, std::uint64_t>, std::set<std::string_view>> signatures;
  std::map<std::string_view, const Ledger*> ledgers;
  for (const RankState& state : states) {
    if (!state.answer) continue;
    for (const Ledger& ledger : state.answer->script->ledgers) {
      ledgers[ledger.group] = &ledger;
      for (const LedgerEntry& entry : ledger.entries) signatures[{ledger.group, entry.number}].insert(entry.signature);
    }
  }
  for (const auto& [place, kinds] : signatures) {
    if (kinds.size() == 1) continue;
    return ScriptWait{
        .group = std::string(place.first), .number = place.second, .peers = ledgers[place.first]->members};
  }
  return {};
}

std::vector<int> held_up_ranks(RankStates states) {
  return ranks_where(states, [](const RankState& state) {
    return state.answer && state.answer->status.position.waiting &&
           state.answer->status.idle_seconds >= kSecondsToBeHeldUp;
  });
}

}  // namespace lockstep
