#include "watch/script/script_state.hpp"

#include <algorithm>

#include "core/json.hpp"

namespace lockstep {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LedgerEntry, number, name, sizes, signature, finished)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Ledger, group, members, entries)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ScriptWait, call, group, number, peers, is_certain, limit_seconds, issued_at)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ScriptState, starting, has_group, ended, step, phase, line, stack, wait, ledgers,
                                   meetings, run_seconds, waited_seconds, sample_seconds, is_stale)

std::vector<int> expand(const RankRanges& ranges, int ranks) {
  std::vector<int> all;
  for (const auto& [start, stop, step] : ranges) {
    for (int rank = start; rank < std::min(stop, ranks); rank += step) all.push_back(rank);
  }
  return all;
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

std::string to_text(const ScriptState& state) { return SortedJson(state).dump(); }

ScriptState parse_script_state(std::string_view text) { return SortedJson::parse(text).get<ScriptState>(); }

}  // namespace lockstep
