#pragma once

// Why a job of scripts does not move, as a pure function of its ranks' states.

#include <limits>
#include <optional>

#include "watch/script/script_state.hpp"
#include "watch/verdict.hpp"

namespace lockstep {

/// In seconds, and 0 for none.
struct ScriptTimeouts {
  double timeout = 0;  ///< After which a delay is reported.
  double startup = 0;  ///< After which a job is ended whose ranks have not all joined.
  double stall = 0;    ///< After which one is ended that might yet continue.
};

enum class ScriptCause {
  raised,
  signalled,
  different_sizes,
  deadlock,  ///< In collectives that differ, or in a circle.
  left_early,
  silent,
  cut_off,
  broken_link,
  never_joined,
  stalled,
  unfinished,  ///< All ranks have entered a collective, and none finishes it.
  hangs_at_exit,
  standstill,
};

struct ScriptVerdict {
  static constexpr double kNot = std::numeric_limits<double>::infinity();

  ScriptCause cause = ScriptCause::standstill;
  FailureKind kind = FailureKind::stalled;
  std::vector<int> culprits;  ///< Ascending.
  int witness = 0;            ///< The rank whose state shows the cause best.
  double seconds = 0;         ///< How long it has lasted.

  // How long it must last to be worth a report, to leave no hope for the job, and to pass a limit of the user's.
  double due_after = 0;
  double certain_after = kNot;
  double limit_after = kNot;

  bool is_over_limit() const { return seconds >= limit_after; }
  bool is_certain() const { return seconds >= certain_after || is_over_limit(); }
  bool is_due() const { return seconds >= due_after || is_certain(); }

  /// Until the next of those three, or infinity.
  double seconds_left() const;
};

/// The gravest verdict that is due, or else the one that will be first. `link` is what `find_broken_link` gave.
std::optional<ScriptVerdict> judge_scripts(ScriptRanks ranks, const ScriptTimeouts& timeouts,
                                           const std::optional<Verdict>& link = {});

}  // namespace lockstep
