#include "watch/rank_table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kMostRows = 8;
constexpr std::size_t kMostInACell = 2;

using Row = std::vector<std::string>;

/// What the ranks of one row share.
struct Situation {
  bool innocent = true;
  std::string state;
  std::string step = "-";
  std::string phase = "-";
  std::string collective = "-";

  std::string line;  ///< Of a script.

  auto operator<=>(const Situation&) const = default;
};

std::string state_of(const RankState& state, bool stalled) {
  if (!state.answer) {
    return state.attendance == Attendance::missing ? "absent" : state.attendance == Attendance::joined ? "silent" : "?";
  }
  const Status& status = state.answer->status;
  if (status.fate == Fate::crashed) return "crashed";
  if (status.fate == Fate::left) return "left";
  if (status.fate == Fate::terminated) return "ending";
  const std::optional<ScriptState>& script = state.answer->script;
  if (status.fate == Fate::finished || (status.fate == Fate::running && script && script->ended)) return "finished";
  if (status.fate == Fate::echoed && script) return "disconnected";
  if (status.fate != Fate::running) return "failed";
  if (status.position.waiting) return "waiting";
  if (script && script->is_stale) return "holds the GIL";
  if (!status.position.busy_gpu.view().empty()) return stalled ? "GPU stuck" : "on its GPU";
  return stalled ? "stalled" : "working";
}

Situation situation_of(const RankState& state, bool innocent, const Verdict& verdict) {
  Situation situation{innocent, state_of(state, !innocent && verdict.takes_time())};
  if (!state.answer) return situation;
  const Position& position = state.answer->status.position;
  if (position.step()) situation.step = std::to_string(*position.step());
  if (!position.phase.view().empty()) situation.phase = position.phase.view();
  if (const std::optional<ScriptState>& script = state.answer->script) {
    situation.line = script->line;
    const Ledger* const awaited = script->ledger_of(script->wait.group);
    if (awaited != nullptr) situation.collective = fmt::format("#{} {}", script->wait.number, script->wait.call);
    if (awaited != nullptr || script->ledgers.empty()) return situation;
    const LedgerEntry& last = script->ledgers.front().entries.back();
    situation.collective = fmt::format("#{} {}", last.number, last.name);
  }
  if (position.collectives > 0) {
    situation.collective = fmt::format("#{} {}", position.collectives, position.last_call().label.view());
  }
  return situation;
}

std::string list_hosts(RankStates states, std::span<const int> ranks, std::size_t most) {
  std::vector<std::string> hosts;
  std::set<std::string_view> seen{""};
  for (const int rank : ranks) {
    if (seen.insert(states[rank].host).second) hosts.push_back(states[rank].host);
  }
  return format_list(hosts, most);
}

Row row_of(RankStates states, const Situation& situation, const std::vector<int>& ranks,
           const std::vector<std::optional<double>>& heard) {
  std::vector<std::string> pids;
  std::optional<double> longest;
  for (const int rank : ranks) {
    if (states[rank].pid != 0) pids.push_back(std::to_string(states[rank].pid));
    longest = std::max(longest, heard[rank]);
  }
  const std::string hosts = list_hosts(states, ranks, kMostInACell);
  const std::string named_ranks = format_ranks(ranks);
  const std::string when = states[ranks.front()].answer ? "now" : longest ? format_seconds(*longest) + " ago" : "never";
  return {named_ranks.substr(named_ranks.find(' ') + 1),
          situation.state,
          hosts.empty() ? "-" : hosts,
          pids.empty() ? "-" : format_list(pids, kMostInACell),
          situation.step,
          situation.phase,
          situation.collective,
          when,
          situation.line.empty() ? "-" : situation.line};
}

}  // namespace

std::string align(const std::vector<Row>& rows) {
  std::vector<std::size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (std::size_t i = 0; i + 1 < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const Row& row : rows) {
    text += '\n';
    for (std::size_t i = 0; i < row.size(); ++i) text += fmt::format("  {:<{}}", row[i], widths[i]);
  }
  return text;
}

std::string write_rank_table(RankStates states, const Verdict& verdict) {
  std::map<Situation, std::vector<int>> groups;
  for (int rank = 0; const RankState& state : states) {
    groups[situation_of(state, !std::ranges::binary_search(verdict.culprits, rank), verdict)].push_back(rank);
    ++rank;
  }
  const std::vector<std::optional<double>> heard = last_heard(states);
  std::vector<Row> rows{{"ranks", "state", "host", "pid", "step", "phase", "last collective", "last heard", "line"}};
  std::size_t left_out = 0;
  for (const auto& [situation, ranks] : groups) {
    if (rows.size() <= kMostRows) {
      rows.push_back(row_of(states, situation, ranks, heard));
    } else {
      left_out += ranks.size();
    }
  }
  if (!states[verdict.witness].answer->script) {
    for (Row& row : rows) row.pop_back();
  }
  return align(rows) + (left_out == 0 ? "" : fmt::format("\n  and {} in other states", format_count(left_out, "rank")));
}

std::string name_ranks(RankStates states, std::span<const int> ranks) {
  const std::string hosts = list_hosts(states, ranks, 4);
  return hosts.empty() ? format_ranks(ranks) : fmt::format("{} on {}", format_ranks(ranks), hosts);
}

}  // namespace lockstep
