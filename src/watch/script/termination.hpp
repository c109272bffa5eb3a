#pragma once

#include <csignal>
#include <utility>

#include "watch/script/script_state.hpp"

namespace lockstep {

/// How one rank's script is ended: SIGTERM, the grace in which to save, and then SIGKILL.
class Termination {
 public:
  enum class Reason {
    hang,
    request,    ///< The job may be healthy, so any wait may yet end.
    signalled,  ///< Like `request`, but the script has had its SIGTERM from elsewhere.
  };

  Termination(Reason reason, double grace_seconds, int rank, double now)
      : is_hang_(reason == Reason::hang),
        has_had_sigterm_(reason == Reason::signalled),
        grace_seconds_(grace_seconds),
        // The end of the others breaks rank 0's wait, and then it can run its handler after all.
        blocked_seconds_(rank == 0 ? 3 : 1.5),
        began_at_(now) {}

  /// The one to send now, or 0.
  int signal_for(const ScriptRank& own, double now) {
    const double seconds = now - began_at_;
    // Python runs a handler only between calls.
    const bool is_blocked = !own.script.wait.call.empty() && own.process.still_seconds >= seconds;
    if (seconds >= grace_seconds_ ||
        (is_hang_ && (own.is(Presence::silent) || (is_blocked && seconds >= blocked_seconds_))))
      return SIGKILL;
    // A script that is on its way out already may be saving, with no handler.
    const bool is_leaving = own.script.has_ended || (is_hang_ && own.script.handled.is_echo);
    return is_leaving || std::exchange(has_had_sigterm_, true) ? 0 : SIGTERM;
  }

  /// Since the grace ran out.
  double seconds_overdue(double now) const { return now - began_at_ - grace_seconds_; }

 private:
  bool is_hang_;
  bool has_had_sigterm_;
  double grace_seconds_;
  double blocked_seconds_;
  double began_at_;
};

}  // namespace lockstep
