#include "watch/script/wait_graph.hpp"

#include <algorithm>
#include <set>
#include <utility>

namespace lockstep {
namespace {

constexpr double kSecondsForBytesInFlight = 1;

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

std::map<std::string, std::vector<int>> ranks_by_signature(ScriptRanks ranks, const ScriptWait& wait) {
  std::map<std::string, std::vector<int>> groups;
  for (const int rank : expand(wait.peers, ranks.size())) {
    if (const LedgerEntry* entry = ranks[rank].script.entry(wait.group, wait.number))
      groups[entry->signature].push_back(rank);
  }
  return groups;
}

}  // namespace

double seconds_held_up(const ScriptRank& rank) {
  if (rank.script.wait.call.empty()) return 0;
  if (rank.script.uncaught.timed_out_after > 0) return rank.script.uncaught.timed_out_after;
  return rank.is(Presence::present) && rank.process.still_seconds >= kSecondsToBeHeldUp ? rank.process.still_seconds
                                                                                        : 0;
}

std::vector<int> held_up_ranks(ScriptRanks ranks) {
  return scripts_where(ranks, [](const ScriptRank& rank) { return seconds_held_up(rank) > 0; });
}

std::optional<ScriptWait> find_difference(ScriptRanks ranks) {
  std::map<std::pair<std::string_view, std::uint64_t>, std::set<std::string_view>> signatures;
  std::map<std::string_view, const Ledger*> ledgers;
  for (const ScriptRank& rank : ranks) {
    for (const Ledger& ledger : rank.script.ledgers) {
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

std::vector<int> odd_ranks_in(ScriptRanks ranks, const ScriptWait& collective) {
  return all_but_the_largest(ranks_by_signature(ranks, collective));
}

WaitGraph::WaitGraph(ScriptRanks ranks) : ranks_(ranks), held_up_(held_up_ranks(ranks)) {
  for (const int rank : held_up_) nodes_[ranks[rank].script.wait].ranks.push_back(rank);
  for (auto& [wait, node] : nodes_) {
    node.differs = ranks_by_signature(ranks, wait).size() > 1;
    for (const int peer : expand(wait.peers, ranks.size())) {
      if (node.differs || !has_entered(peer, wait)) node.awaited.push_back(peer);
    }
  }
}

bool WaitGraph::has_entered(int rank, const ScriptWait& wait) const {
  const ScriptState& script = ranks_[rank].script;
  if (ranks_[rank].is(Presence::silent)) return false;
  if (wait.is_joining) return script.wait.is_joining || (script.has_joined && !script.has_left_group);
  if (wait.group.empty()) return script.wait.call == wait.call && script.wait.peers == wait.peers;
  const Ledger* const ledger = script.ledger_of(wait.group);
  return ledger != nullptr && ledger->entries.back().number >= wait.number;
}

std::vector<int> WaitGraph::roots() const {
  std::set<int> awaited;
  for (const auto& [wait, node] : nodes_) awaited.insert(node.awaited.begin(), node.awaited.end());
  std::vector<int> ranks;
  std::ranges::set_difference(awaited, held_up_, std::back_inserter(ranks));
  return ranks;
}

// Only a rank that has come as far as finalizing has read its ledger for the last time. And without an agent, one that
// ends before joining may be a step of a shell script, whose next Python is the real rank.
std::vector<int> WaitGraph::awaited_in_vain() const {
  for (const auto& [wait, node] : nodes_) {
    const bool is_joining = wait.is_joining;
    std::vector<int> ended = node.awaited;
    std::erase_if(ended, [&](int rank) {
      const ScriptRank& peer = ranks_[rank];
      return is_joining ? !(peer.is(Presence::gone) && peer.process.has_agent) : !peer.script.is_finalizing;
    });
    const bool has_no_peer_left = (wait.call == "send" || wait.call == "recv") && !wait.on_gpu &&
                                  ended == node.awaited &&
                                  seconds_held_up(ranks_[node.ranks.front()]) >= kSecondsForBytesInFlight;
    if (!ended.empty() && (wait.is_certain || is_joining || has_no_peer_left)) return ended;
  }
  return {};
}

// Another thread can break a circle, but cannot mend a collective in which the ranks differ.
std::vector<int> WaitGraph::deadlocked() const {
  std::set<int> blocked;
  for (const auto& [wait, node] : nodes_) {
    for (const int rank : node.ranks) {
      if (wait.is_certain && !node.awaited.empty() && (node.differs || !ranks_[rank].script.has_helpers))
        blocked.insert(rank);
    }
  }
  for (std::size_t before = 0; std::exchange(before, blocked.size()) != blocked.size();) {
    for (const auto& [wait, node] : nodes_) {
      if (std::ranges::all_of(node.awaited, [&](int rank) { return blocked.contains(rank); })) continue;
      for (const int rank : node.ranks) blocked.erase(rank);
    }
  }
  return {blocked.begin(), blocked.end()};
}

bool WaitGraph::has_complete_wait() const {
  return std::ranges::any_of(nodes_, [](const auto& entry) { return entry.second.awaited.empty(); });
}

std::vector<int> WaitGraph::odd_among(const std::vector<int>& ranks) const {
  std::map<std::tuple<std::string, std::uint64_t, std::string>, std::vector<int>> groups;
  for (const int rank : ranks) {
    const ScriptWait& wait = ranks_[rank].script.wait;
    const LedgerEntry* const entry = ranks_[rank].script.entry(wait.group, wait.number);
    groups[{wait.group, wait.number, entry != nullptr ? entry->signature : wait.call}].push_back(rank);
  }
  return all_but_the_largest(groups);
}

}  // namespace lockstep
