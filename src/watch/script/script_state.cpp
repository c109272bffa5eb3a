#include "watch/script/script_state.hpp"

#include <algorithm>

#include "core/json.hpp"

namespace lockstep {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Frame, file, line, function, library, source)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ThreadStack, name, stack)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LedgerEntry, number, name, sizes, signature, finished)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Ledger, group, members, entries)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ScriptWait, call, group, number, peers, is_certain, on_gpu, issued_at, is_joining,
                                   address, nobody_listens, leaves_report)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PythonException, summary, traceback, is_echo, timed_out_after)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ScriptState, has_joined, has_left_group, has_ended, is_finalizing, step, phase,
                                   stack, threads, has_helpers, advice, handled, uncaught, wait, ledgers,
                                   ledgers_are_current, meetings, run_seconds, waited_seconds, sample_seconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ProcessState, presence, host, pid, watchdog_pid, has_agent, holds_gil, still_seconds,
                                   silent_seconds, exit_code, signal, aborted_on_bytes, has_reported, ended_after)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ScriptRank, script, process, advances)

std::vector<int> expand(const RankRanges& ranges, std::size_t ranks) {
  std::vector<int> all;
  for (const auto& [start, stop, step] : ranges) {
    for (std::int64_t rank = std::max(start, 0); rank < std::min<std::int64_t>(stop, static_cast<std::int64_t>(ranks));
         rank += std::max(step, 1))
      all.push_back(static_cast<int>(rank));
  }
  return all;
}

bool ScriptWait::is_point_to_point(int rank, std::size_t ranks) const {
  return !call.empty() && !is_joining && std::ranges::count(expand(peers, ranks), rank) == 0;
}

const Ledger* ScriptState::ledger_of(std::string_view group) const {
  const auto found = std::ranges::find(ledgers, group, &Ledger::group);
  return found == ledgers.end() ? nullptr : &*found;
}

const LedgerEntry* ScriptState::entry(std::string_view group, std::uint64_t number) const {
  const Ledger* const ledger = ledger_of(group);
  if (ledger == nullptr) return nullptr;
  const auto found = std::ranges::find(ledger->entries, number, &LedgerEntry::number);
  return found == ledger->entries.end() ? nullptr : &*found;
}

std::string to_text(const ScriptRank& rank) {
  return SortedJson(rank).dump(-1, ' ', false, SortedJson::error_handler_t::replace);
}

// In a job without tokens, anyone may have sent it.
ScriptRank parse_script_rank(std::string_view text) {
  auto rank = SortedJson::parse(text).get<ScriptRank>();
  std::erase_if(rank.script.ledgers, [](const Ledger& ledger) { return ledger.entries.empty(); });
  return rank;
}

ScriptState parse_script_state(std::string_view text) { return SortedJson::parse(text).get<ScriptState>(); }

}  // namespace lockstep
