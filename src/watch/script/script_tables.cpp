#include "watch/script/script_tables.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "watch/rank_table.hpp"
#include "watch/script/python_stacks.hpp"
#include "watch/script/rank_groups.hpp"
#include "watch/script/wait_graph.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kMaxGroupRows = 12;
constexpr double kSecondsToCountAsStill = 2;

std::string state_of_script(const ScriptRank& rank) {
  if (rank.is(Presence::unheard)) return "absent";
  if (rank.is(Presence::silent)) return "silent";
  if (rank.has_raised()) return "failed";
  if (rank.has_echoed()) return rank.script.uncaught.timed_out_after > 0 ? "timed out" : "disconnected";
  if (rank.process.signal != 0 || rank.has_vanished()) return "died";
  if (rank.is(Presence::gone)) return rank.process.exit_code > 0 ? "left" : "finished";
  if (!rank.script.wait.call.empty()) return "waiting";
  if (rank.script.has_ended) return "exiting";
  if (rank.process.holds_gil) return "holds the GIL";
  return rank.process.still_seconds >= kSecondsToCountAsStill ? "stalled" : "working";
}

std::string last_collective_of(const ScriptState& script) {
  if (!script.wait.group.empty()) return fmt::format("#{} {}", script.wait.number, script.wait.call);
  if (!script.wait.call.empty() || !script.ledgers_are_current || script.ledgers.empty()) return script.wait.call;
  const LedgerEntry& last = script.ledgers.front().entries.back();
  return fmt::format("#{} {}", last.number, last.name);
}

std::string write_ranks(ScriptRanks ranks, std::span<const int> culprits) {
  std::vector<RankRow> rows;
  for (int number = 0; const ScriptRank& rank : ranks) {
    const ScriptState& script = rank.script;
    const Situation situation{!std::ranges::binary_search(culprits, number++),
                              state_of_script(rank),
                              script.step < 0 ? "" : std::to_string(script.step),
                              script.phase,
                              last_collective_of(script),
                              users_line(script.stack)};
    const double silent_seconds = rank.is(Presence::gone) ? rank.process.still_seconds : rank.process.silent_seconds;
    rows.push_back({situation, rank.process.host, rank.process.pid,
                    rank.is(Presence::unheard) ? std::nullopt : std::optional(silent_seconds)});
  }
  return write_rank_table(rows);
}

std::string numbers_of(const std::vector<int>& ranks) {
  const std::string text = format_ranks(ranks);
  return text.substr(text.find(' ') + 1);
}

std::string write_groups(ScriptRanks ranks) {
  using Cells = std::vector<std::string>;
  std::map<std::string, std::vector<int>> users;
  for (const int rank : scripts_where(ranks, [](const ScriptRank& one) { return one.script.ledgers_are_current; })) {
    for (const Ledger& ledger : ranks[rank].script.ledgers) users[ledger.group].push_back(rank);
  }
  std::vector<Cells> rows;
  for (const auto& group : users) {
    const auto describe = [&](int rank) {
      const Ledger& ledger = *ranks[rank].script.ledger_of(group.first);
      const auto open = std::ranges::find(ledger.entries, false, &LedgerEntry::finished);
      const LedgerEntry& last = open != ledger.entries.end() ? *open : ledger.entries.back();
      return Cells{fmt::format("#{} {}", last.number, last.name), last.sizes.empty() ? "-" : last.sizes,
                   last.finished ? "finished" : "entered"};
    };
    const RankRanges& members = ranks[group.second.front()].script.ledger_of(group.first)->members;
    for (const auto& [cells, alike] : group_ranks(group.second, describe)) {
      rows.push_back(
          {group.first, numbers_of(expand(members, ranks.size())), numbers_of(alike), cells[0], cells[1], cells[2]});
    }
  }
  if (rows.empty()) return {};
  // Where there are too many, those that the job is stuck in say most.
  if (rows.size() > kMaxGroupRows) std::ranges::stable_sort(rows, {}, [](const Cells& row) { return row.back(); });
  const std::size_t left_out = rows.size() - std::min(rows.size(), kMaxGroupRows);
  rows.resize(rows.size() - left_out);
  rows.insert(rows.begin(), {"group", "members", "ranks", "last collective", "sizes", "state"});
  return "\n" + align(rows) + (left_out == 0 ? "" : fmt::format("\n  and {} more", left_out));
}

}  // namespace

std::string write_script_tables(ScriptRanks ranks, std::span<const int> culprits) {
  return write_ranks(ranks, culprits) + write_groups(ranks) + write_stacks(ranks, culprits);
}

}  // namespace lockstep
