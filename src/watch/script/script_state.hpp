#pragma once

// What is known of one rank of a script. python/lockstep/_state.py has the same fields as `ScriptState`.

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace lockstep {

/// Ranks as Python's ranges: start, stop and step. Most groups need only one.
using RankRanges = std::vector<std::array<int, 3>>;

/// Those that a job of `ranks` has.
std::vector<int> expand(const RankRanges& ranges, std::size_t ranks);

struct Frame {
  std::string file;  ///< Without its folder.
  int line = 0;
  std::string function;
  std::string library;  ///< Empty for the user's own code.
  std::string source;   ///< Empty in a stack that was read without the GIL, so it is not compared.

  auto place() const { return std::tie(file, line, function, library); }
  auto operator<=>(const Frame& other) const { return place() <=> other.place(); }
  bool operator==(const Frame& other) const { return place() == other.place(); }
};

/// The outermost first.
using Stack = std::vector<Frame>;

struct ThreadStack {
  std::string name;
  Stack stack;
};

struct LedgerEntry {
  std::uint64_t number = 0;  ///< In its group, from 1.
  std::string name;
  std::string sizes;
  std::string signature;  ///< What must be equal on all ranks of the group.
  bool finished = false;
};

/// A rank's last collectives in one process group, from PyTorch's flight recorder.
struct Ledger {
  std::string group;  ///< Its name for people, which no other group of the job has had.
  RankRanges members;
  std::vector<LedgerEntry> entries;  ///< Ascending, and never empty.
};

struct ScriptWait {
  std::string call;   ///< Empty if the rank is not known to wait for others.
  std::string group;  ///< With `number`, for a call that has an entry.
  std::uint64_t number = 0;
  RankRanges peers;
  bool is_certain = false;  ///< The script cannot continue until this very collective ends.
  bool on_gpu = false;
  std::string issued_at;  ///< A line of the script, if its host has run ahead of its GPU.

  bool is_joining = false;
  std::string address;          ///< At which the ranks meet to join.
  bool nobody_listens = false;  ///< At that address.
  bool leaves_report = false;   ///< To another rank, since this one cannot hear the others yet.

  auto operator<=>(const ScriptWait&) const = default;

  /// A send or receive of `rank`, as opposed to a collective.
  bool is_point_to_point(int rank, std::size_t ranks) const;
};

struct PythonException {
  std::string summary;         ///< Empty if there is none.
  std::string traceback;       ///< Each line starts with a newline.
  bool is_echo = false;        ///< Another rank may have caused it.
  double timed_out_after = 0;  ///< The seconds of the wait that the framework gave up on.
};

/// What the Python package sees.
struct ScriptState {
  bool has_joined = false;
  bool has_left_group = false;
  bool has_ended = false;      ///< Its main thread is done. Other threads and exit handlers may still run.
  bool is_finalizing = false;  ///< Those are done too, so it will call no more collectives.
  std::int64_t step = -1;
  std::string phase;
  Stack stack;
  std::vector<ThreadStack> threads;  ///< The others, and those of its worker processes.
  bool has_helpers = false;          ///< One of those threads might call a collective.
  std::string advice;                ///< The usual cure for a hang at this stack.
  PythonException handled;
  PythonException uncaught;
  ScriptWait wait;
  std::vector<Ledger> ledgers;  ///< The latest first.
  bool ledgers_are_current = false;
  std::uint64_t meetings = 0;  ///< Changes when a collective of all ranks ends.
  double run_seconds = 0;
  double waited_seconds = 0;  ///< An estimate from samples.
  double sample_seconds = 0;

  const Ledger* ledger_of(std::string_view group) const;
  const LedgerEntry* entry(std::string_view group, std::uint64_t number) const;
};

enum class Presence { unheard, present, silent, gone };

/// What is seen without Python's help.
struct ProcessState {
  Presence presence = Presence::unheard;
  std::string host;
  int pid = 0;
  int watchdog_pid = 0;
  bool has_agent = false;  ///< `lockstep run` is its parent, and so sees how it ends.
  bool holds_gil = false;
  double still_seconds = 0;   ///< Since it last moved, or since it has gone.
  double silent_seconds = 0;  ///< If it is silent.

  int exit_code = -1;  ///< If it has gone, and that is known.
  int signal = 0;
  std::array<std::uint64_t, 2> aborted_on_bytes{};  ///< Those of a message, and those that Gloo expected.
  bool has_reported = false;                        ///< Its own abort.
  int ended_after = 0;                              ///< So many other ranks, as far as it knew.
};

struct ScriptRank {
  ScriptState script;
  ProcessState process;
  std::uint64_t advances = 0;  ///< Grows whenever the script moves.
  std::string task;            ///< The framework's own name for it, such as "worker 1 at b:2222".

  bool is(Presence presence) const { return process.presence == presence; }
  bool runs() const { return is(Presence::present) && !script.has_ended; }
  bool has_raised() const { return !script.uncaught.summary.empty() && !script.uncaught.is_echo; }
  bool has_aborted_on_size() const { return process.aborted_on_bytes[0] > 0; }
  bool has_echoed() const { return script.uncaught.is_echo; }
  bool is_over() const { return is(Presence::gone) || script.has_ended; }
  /// Without a word, which `os._exit` also does.
  bool has_vanished() const { return is(Presence::gone) && process.exit_code < 0 && !script.has_ended; }
};

using ScriptRanks = std::span<const ScriptRank>;

template <class Predicate>
std::vector<int> scripts_where(ScriptRanks ranks, Predicate holds) {
  std::vector<int> found;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    if (holds(ranks[rank])) found.push_back(rank);
  }
  return found;
}

// As JSON. The parsers throw on anything else.
std::string to_text(const ScriptRank& rank);
ScriptRank parse_script_rank(std::string_view text);
ScriptState parse_script_state(std::string_view text);

}  // namespace lockstep
