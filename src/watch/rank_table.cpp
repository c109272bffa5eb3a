#include "watch/rank_table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kMaxRows = 8;
constexpr std::size_t kMaxInACell = 2;

using Row = std::vector<std::string>;

std::string state_of(const RankState& state, bool stalled) {
  if (!state.answer) {
    return state.attendance == Attendance::missing ? "absent" : state.attendance == Attendance::joined ? "silent" : "?";
  }
  const Status& status = state.answer->status;
  if (status.fate == Fate::crashed) return "crashed";
  if (status.fate == Fate::left) return "left";
  if (status.fate == Fate::terminated) return "ending";
  if (status.fate != Fate::running) return "failed";
  if (status.position.waiting) return "waiting";
  if (!status.position.busy_gpu.view().empty()) return stalled ? "GPU stuck" : "on its GPU";
  return stalled ? "stalled" : "working";
}

Situation situation_of(const RankState& state, bool innocent, const Verdict& verdict) {
  Situation situation{innocent, state_of(state, !innocent && verdict.takes_time())};
  if (!state.answer) return situation;
  const Position& position = state.answer->status.position;
  if (position.step()) situation.step = std::to_string(*position.step());
  situation.phase = position.phase.view();
  if (position.collectives > 0) {
    situation.collective = fmt::format("#{} {}", position.collectives, position.last_call().label.view());
  }
  return situation;
}

std::string list_hosts(std::span<const std::string> all, std::size_t maximum) {
  std::vector<std::string> hosts;
  std::set<std::string_view> seen{""};
  std::ranges::copy_if(all, std::back_inserter(hosts),
                       [&](const std::string& host) { return seen.insert(host).second; });
  return format_list(hosts, maximum);
}

Row row_of(std::span<const RankRow> all, const Situation& situation, const std::vector<int>& ranks) {
  std::vector<std::string> hosts;
  std::vector<std::string> pids;
  std::optional<double> longest;
  for (const int rank : ranks) {
    hosts.push_back(all[rank].host);
    if (all[rank].pid != 0) pids.push_back(std::to_string(all[rank].pid));
    longest = std::max(longest, all[rank].silent_seconds);
  }
  const std::string named_ranks = format_ranks(ranks);
  Row row{named_ranks.substr(named_ranks.find(' ') + 1),
          situation.state,
          list_hosts(hosts, kMaxInACell),
          format_list(pids, kMaxInACell),
          situation.step,
          situation.phase,
          situation.collective,
          longest == 0 ? "now"
          : longest    ? format_seconds(*longest) + " ago"
                       : "never",
          situation.line};
  std::ranges::replace(row, std::string(), std::string("-"));
  return row;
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

std::string write_rank_table(std::span<const RankRow> ranks) {
  std::map<Situation, std::vector<int>> groups;
  for (int rank = 0; const RankRow& row : ranks) groups[row.situation].push_back(rank++);
  std::vector<Row> rows{{"ranks", "state", "host", "pid", "step", "phase", "last collective", "last heard", "line"}};
  std::size_t left_out = 0;
  for (const auto& [situation, members] : groups) {
    if (rows.size() <= kMaxRows) {
      rows.push_back(row_of(ranks, situation, members));
    } else {
      left_out += members.size();
    }
  }
  if (std::ranges::all_of(groups, [](const auto& group) { return group.first.line.empty(); })) {
    for (Row& row : rows) row.pop_back();
  }
  return align(rows) + (left_out == 0 ? "" : fmt::format("\n  and {} in other states", format_count(left_out, "rank")));
}

std::string write_rank_table(RankStates states, const Verdict& verdict) {
  const std::vector<std::optional<double>> heard = last_heard(states);
  std::vector<RankRow> rows;
  for (int rank = 0; const RankState& state : states) {
    const bool innocent = !std::ranges::binary_search(verdict.culprits, rank);
    rows.push_back({situation_of(state, innocent, verdict), state.host, state.pid, heard[rank++]});
  }
  return write_rank_table(rows);
}

std::string name_ranks(std::span<const int> ranks, std::span<const std::string> hosts) {
  const std::string list = list_hosts(hosts, 4);
  return list.empty() ? format_ranks(ranks) : fmt::format("{} on {}", format_ranks(ranks), list);
}

std::string name_ranks(RankStates states, std::span<const int> ranks) {
  std::vector<std::string> hosts;
  for (const int rank : ranks) hosts.push_back(states[rank].host);
  return name_ranks(ranks, hosts);
}

}  // namespace lockstep
