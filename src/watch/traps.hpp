#pragma once

#include <csignal>
#include <string>
#include <utility>
#include <vector>

#include "watch/rank_state.hpp"

namespace lockstep {

/// With this, `lockstep run` asks a job to stop at its next checkpoint, so that its hosts can change. A process that
/// has no handler ignores it.
inline constexpr int kSignalToPause = SIGURG;

/// Catches the ways in which a process ends without a word: a crash, SIGTERM and `exit`. Each is held up until the
/// watchdog has spoken. A signal that already has a handler keeps it. A process has one of these at a time.
class Traps {
 public:
  /// Call it on the job's thread. `alarm_descriptor` is an eventfd, which is written when a trap is sprung.
  Traps(int alarm_descriptor, bool has_peers);
  Traps(const Traps&) = delete;
  Traps& operator=(const Traps&) = delete;
  ~Traps();

  Fate fate() const;

  /// From now on Ctrl-C and SIGHUP are requests to stop, as SIGUSR1 is. A second Ctrl-C ends the process.
  static void stop_on_interrupt();

  /// From now on `kSignalToPause` is noted.
  static void listen_for_pause();
  static bool got_pause_request();

  static bool got_sigterm();
  static bool was_asked_to_stop();

  /// Whether somebody other than this rank's launcher sent it.
  static bool sigterm_is_from_outside();

  /// A SIGTERM that has come stays a request to stop, and no longer ends the job. The next one does.
  static void treat_sigterm_as_stop_request();

  /// Adds the signal's name, and the stack of the thread that crashed or called `exit`.
  void describe_end(Reply& reply) const;

  /// Interrupts the job's thread, which may cut a sleep short. Empty if it is stuck too deep in the kernel for that.
  std::string stack_of_job_thread() const;

 private:
  void trap(int signal, void (*handler)(int, siginfo_t*, void*));

  std::vector<int> trapped_;
  std::vector<char> signal_stack_;  ///< For a thread whose own has overflowed.
};

}  // namespace lockstep
