#include "watch/script/script_report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "core/text.hpp"
#include "watch/rank_table.hpp"
#include "watch/script/script_verdict.hpp"
#include "watch/straggler.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kMostGroupRows = 12;
constexpr std::size_t kMostStacks = 4;

template <class Key>
using RanksBy = std::vector<std::pair<Key, std::vector<int>>>;

/// In the order of `ranks`. Those that gave no answer, or have no key, are left out.
template <class Key, class Function>
RanksBy<Key> group_ranks(RankStates states, const std::vector<int>& ranks, Function key_of) {
  RanksBy<Key> groups;
  std::map<Key, std::size_t> places;
  for (const int rank : ranks) {
    const Key key = states[rank].answer ? key_of(script_of(states, rank)) : Key();
    if (key == Key()) continue;
    const std::size_t place = places.try_emplace(key, groups.size()).first->second;
    if (place == groups.size()) groups.push_back({key, {}});
    groups[place].second.push_back(rank);
  }
  for (auto& [key, members] : groups) std::ranges::sort(members);
  return groups;
}

std::string without_noun(const std::string& ranks) { return ranks.substr(ranks.find(' ') + 1); }

std::string describe_call(const ScriptState& script, const ScriptWait& wait) {
  const LedgerEntry* const entry = script.entry(wait.group, wait.number);
  if (entry == nullptr) return wait.call.empty() ? "" : fmt::format("'{}'", wait.call);
  return fmt::format("'{}'{}{}", entry->name, entry->sizes.empty() ? "" : " of ", entry->sizes);
}

template <class Describe>
std::string list_calls(RankStates states, const std::vector<int>& ranks, Describe describe) {
  std::vector<std::string> parts;
  for (const auto& [call, members] : group_ranks<std::string>(states, ranks, describe)) {
    parts.push_back(fmt::format("{} on {}", call, format_ranks(members)));
  }
  return format_list(parts);
}

std::string describe_difference(RankStates states, const ScriptWait& at) {
  const auto describe = [&](const ScriptState& script) { return describe_call(script, at); };
  return fmt::format("the ranks are in different collectives, at #{} of group {}: {}", at.number, at.group,
                     list_calls(states, expand(at.peers, static_cast<int>(states.size())), describe));
}

std::string describe_deadlock(RankStates states, const Verdict& verdict) {
  const std::optional<ScriptWait> at = find_difference(states);
  if (at) return describe_difference(states, *at);
  const auto describe = [&](const ScriptState& script) {
    const ScriptWait& wait = script.wait;
    if (!wait.group.empty()) return fmt::format("{} in group {}", describe_call(script, wait), wait.group);
    return fmt::format("'{}' with {}", wait.call, format_ranks(expand(wait.peers, static_cast<int>(states.size()))));
  };
  return fmt::format("the ranks have waited for each other for {}: {}", format_seconds(verdict.seconds),
                     list_calls(states, held_up_ranks(states), describe));
}

std::string waiters(RankStates states, const Verdict& verdict) {
  const std::string& call = script_of(states, verdict.witness).wait.call;
  std::vector<int> ranks = held_up_ranks(states);
  std::erase_if(ranks, [&](int rank) { return script_of(states, rank).wait.call != call; });
  return ranks.empty() ? "" : fmt::format("{} waiting in '{}'", format_ranks(ranks), call);
}

std::string and_waiters(RankStates states, const Verdict& verdict) {
  const std::string text = waiters(states, verdict);
  return text.empty() ? "" : ", with " + text;
}

std::string describe_early_end(RankStates states, const Verdict& verdict) {
  const std::vector<int> hit = ranks_where(
      states, [](const RankState& state) { return state.answer && state.answer->status.fate == Fate::echoed; });
  return fmt::format(
      "{} left early, having {}{}", name_ranks(states, verdict.culprits),
      script_of(states, verdict.culprits.front()).ended ? "ended its script" : "destroyed its process group",
      hit.empty() ? and_waiters(states, verdict) : fmt::format(" while {} still needed it", format_ranks(hit)));
}

}  // namespace

std::optional<std::string> script_cause(RankStates states, const Verdict& verdict) {
  const std::string who = name_ranks(states, verdict.culprits);
  const std::string time = format_seconds(verdict.seconds);
  switch (verdict.cause) {
    case Cause::different_collectives:
    case Cause::deadlock:
      return describe_deadlock(states, verdict);
    case Cause::finished_early:
      return describe_early_end(states, verdict);
    case Cause::exited:
      return fmt::format("{} left early, {}", who, states[verdict.witness].answer->message);
    case Cause::never_joined:
      return fmt::format("{} did not reach {} in {}", who, kJoining, time);
    case Cause::stalled:
      return fmt::format("{} kept {} for {}", who, waiters(states, verdict), time);
    case Cause::network:
      return fmt::format("no rank is missing, but with {}, none has finished it in {}", waiters(states, verdict), time);
    default:
      return {};
  }
}

std::optional<std::string_view> script_advice(const Verdict& verdict) {
  switch (verdict.cause) {
    case Cause::finished_early:
    case Cause::exited:
      return "Make every rank do the same number of steps, as DistributedSampler does, or train inside DDP's join().";
    case Cause::deadlock:
    case Cause::different_collectives:
      return "Make every rank of a group call the same collectives, in the same order and with the same sizes. Look "
             "for "
             "a branch on the rank or on local data. DDP's forward is a collective too, if the model has buffers.";
    case Cause::error:
      return "";
    case Cause::never_joined:
    case Cause::gone_before_joining:
      return "Check that the script and its Python work on every host, and that each rank calls init_process_group. If "
             "ranks only start late, raise PyTorch's timeout, and --startup-timeout if you gave it.";
    case Cause::stalled:
      return "If that rank is only slow, raise PyTorch's timeout, and --stall-timeout if you gave it.";
    case Cause::network:
      return "The ranks are alive, but their messages do not arrive. Check GLOO_SOCKET_IFNAME or NCCL_SOCKET_IFNAME, "
             "and "
             "the firewalls. lockstep doctor names the interfaces that work.";
    default:
      return {};
  }
}

std::string write_groups(RankStates states) {
  using Cells = std::vector<std::string>;
  std::map<std::string, std::vector<int>> users;
  for (const int rank : ranks_where(states, [](const RankState& state) { return state.answer; })) {
    for (const Ledger& ledger : script_of(states, rank).ledgers) users[ledger.group].push_back(rank);
  }
  std::vector<Cells> rows;
  for (const auto& group : users) {
    const auto describe = [&](const ScriptState& script) {
      const Ledger& ledger = *script.ledger_of(group.first);
      const auto open = std::ranges::find(ledger.entries, false, &LedgerEntry::finished);
      const LedgerEntry& last = open != ledger.entries.end() ? *open : ledger.entries.back();
      return Cells{fmt::format("#{} {}", last.number, last.name), last.sizes.empty() ? "-" : last.sizes,
                   last.finished ? "finished" : "entered"};
    };
    const RankRanges& members = script_of(states, group.second.front()).ledger_of(group.first)->members;
    const std::string all = without_noun(format_ranks(expand(members, static_cast<int>(states.size()))));
    for (const auto& [cells, ranks] : group_ranks<Cells>(states, group.second, describe)) {
      rows.push_back({group.first, all, without_noun(format_ranks(ranks)), cells[0], cells[1], cells[2]});
    }
  }
  if (rows.empty()) return {};
  // Where there are too many, those that the job is stuck in say most.
  if (rows.size() > kMostGroupRows) std::ranges::stable_sort(rows, {}, [](const Cells& row) { return row.back(); });
  const std::size_t left_out = rows.size() - std::min(rows.size(), kMostGroupRows);
  rows.resize(rows.size() - left_out);
  rows.insert(rows.begin(), {"group", "members", "ranks", "last collective", "sizes", "state"});
  return "\n" + align(rows) + (left_out == 0 ? "" : fmt::format("\n  and {} more", left_out));
}

std::string write_stacks(RankStates states, const Verdict& verdict) {
  std::vector<int> ranks = ranks_where(states, [&](const RankState& state) {
    return state.answer && (verdict.cause != Cause::error || state.answer->stack.empty());
  });
  std::stable_partition(ranks.begin(), ranks.end(),
                        [&](int rank) { return std::ranges::binary_search(verdict.culprits, rank); });
  const RanksBy<std::string> stacks = group_ranks<std::string>(states, ranks, [](const ScriptState& script) {
    const std::string& issued_at = script.wait.issued_at;
    return script.stack + (script.is_stale ? "\n    (seen just before a call that holds the GIL)" : "") +
           (issued_at.empty() ? "" : "\n    (its GPU waits in the collective from " + issued_at + ")");
  });
  std::string text;
  for (const auto& [stack, members] : std::span(stacks).first(std::min(stacks.size(), kMostStacks))) {
    text += fmt::format("\n\n  Python on {}:{}", format_ranks(members), stack);
  }
  return stacks.size() > kMostStacks ? fmt::format("{}\n\n  and {} more", text, stacks.size() - kMostStacks) : text;
}

std::optional<Result> result_of_success(RankStates states) {
  std::vector<double> waited;
  for (const RankState& state : states) {
    if (!state.answer || state.answer->status.fate != Fate::finished) return {};
    waited.push_back(state.answer->script->waited_seconds);
  }
  const ScriptState& first = script_of(states, 0);
  Result result{.ranks = static_cast<int>(states.size()), .steps = states[0].answer->status.position.steps_done};
  // Three standard deviations of a difference between two sampled times.
  const double noise_seconds = 3 * std::sqrt(first.run_seconds * first.sample_seconds / 2);
  result.straggler = find_straggler(waited, first.run_seconds);
  if (result.straggler && result.straggler->seconds < noise_seconds) result.straggler.reset();
  if (result.straggler) result.straggler->host = states[result.straggler->rank].host;
  return result;
}

}  // namespace lockstep
