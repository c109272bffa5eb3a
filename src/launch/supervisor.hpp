#pragma once

#include <functional>

#include "launch/keeper.hpp"
#include "launch/outcome.hpp"
#include "launch/plan.hpp"
#include "launch/relay.hpp"
#include "launch/signals.hpp"
#include "watch/traps.hpp"

namespace lockstep {

/// One attempt at a job: it runs mpirun, passes its output and our signals on, and ends it if it hangs.
class Supervisor {
 public:
  Supervisor(const Plan& plan, const Allocation& allocation, Signals& signals, Relay& relay);

  /// Until the ranks report a failure, or all processes are gone. `meanwhile` runs every so often.
  void run_until_failure(const std::function<void()>& meanwhile);
  void run_to_the_end();

  /// Sees to mpirun's last seconds while the next attempt runs, without waiting. True once all processes are gone.
  bool linger();

  /// Asks the ranks to stop at their next checkpoint.
  void ask_to_pause() { keeper_.signal_mpirun(kSignalToPause); }

  /// Ends an attempt that has not been heard for too long, or that cannot start.
  void give_up();

  std::vector<StepTime> take_step_times() { return transcript_.take_step_times(); }
  bool has_started_all_ranks() const { return std::ssize(heard().host_of_rank) >= allocation_.ranks; }
  const Heard& heard() const { return transcript_.heard(); }
  Outcome outcome() const;

 private:
  bool can_save() const { return can_save_ || (heard().training && !heard().training->out.empty()); }
  Supervisor(const Invocation& call, const Plan& plan, Allocation allocation, Signals& signals, Relay& relay);

  bool is_ending() const { return ending_.cause != Ending::Cause::mpirun_exited; }
  double patience_seconds() const;
  void serve(int wait_ms);
  bool read_output();
  void obey(int signal);
  void pass_on_stop_request();
  void interrupt(int signal);

  Allocation allocation_;
  double startup_timeout_seconds_;
  bool can_save_;  ///< By the plan.
  bool is_script_;
  Signals& signals_;
  Relay& relay_;
  Transcript transcript_;
  Keeper keeper_;
  Ending ending_;
  bool has_ended_ = false;
  bool lingers_ = false;
  double last_served_;
  double quiet_seconds_ = 0;
  std::optional<double> holds_stop_request_since_;
  int stop_signal_ = 0;
  bool was_told_to_end_ = false;
};

}  // namespace lockstep
