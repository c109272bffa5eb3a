#pragma once

// What the Python package sees of a PyTorch script. python/lockstep/_state.py has the same fields.

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

/// Ranks as Python's ranges: start, stop and step. Most groups need only one.
using RankRanges = std::vector<std::array<int, 3>>;

/// Those that a job of `ranks` has.
std::vector<int> expand(const RankRanges& ranges, int ranks);

struct LedgerEntry {
  std::uint64_t number = 0;  ///< In its group, from 1.
  std::string name;
  std::string sizes;
  std::string signature;  ///< What must be equal on all ranks of the group.
  bool finished = false;
};

/// A rank's last collectives in one process group.
struct Ledger {
  std::string group;  ///< Its name for people, which no other group of the job has had.
  RankRanges members;
  std::vector<LedgerEntry> entries;  ///< Ascending, and never empty.
};

inline constexpr std::string_view kJoining = "init_process_group";

struct ScriptWait {
  std::string call;   ///< Empty if the rank does not wait.
  std::string group;  ///< With `number`, for a call that has an entry.
  std::uint64_t number = 0;
  RankRanges peers;
  bool is_certain = false;   ///< The script cannot go on until this very collective ends.
  double limit_seconds = 0;  ///< After which the job is ended, or 0.
  std::string issued_at;     ///< A line of the script, if its host has run ahead of its GPU.

  auto operator<=>(const ScriptWait&) const = default;
};

struct ScriptState {
  bool starting = true;    ///< Until it has a process group.
  bool has_group = false;  ///< Until it destroys that.
  bool ended = false;
  std::int64_t step = -1;
  std::string phase;
  std::string line;
  std::string stack;  ///< Each line starts with a newline.
  ScriptWait wait;
  std::vector<Ledger> ledgers;  ///< The latest first.
  std::uint64_t meetings = 0;   ///< Changes when a collective of all ranks ends.
  double run_seconds = 0;
  double waited_seconds = 0;  ///< An estimate from samples.
  double sample_seconds = 0;
  bool is_stale = false;  ///< The sampler cannot get the GIL, so the script may have moved on.

  const Ledger* ledger_of(std::string_view group) const;
  const LedgerEntry* entry(std::string_view group, std::uint64_t number) const;
};

/// As JSON.
std::string to_text(const ScriptState& state);
ScriptState parse_script_state(std::string_view text);

}  // namespace lockstep
