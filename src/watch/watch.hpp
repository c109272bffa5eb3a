#pragma once

#include <optional>

#include "watch/failure_detector.hpp"

namespace lockstep {

/// All that a `Watch` knows of the world, and does to it. Tests simulate it.
class WatchEnvironment : public Peers {
 public:
  virtual void warn(RankStates states, const Verdict& verdict, double timeout_seconds) = 0;
  virtual void report(RankStates states, const Verdict& verdict) = 0;
  virtual void exit(int code) = 0;
};

struct Timeouts {
  double running_seconds = 0;  ///< 0 for none.
  double starting_seconds = 0;
  double after_sigterm_seconds = 1;  ///< Until the launcher sends SIGKILL.
};

/// Ends one of lockstep's own jobs when it cannot continue. The rank that holds the inquiry judges, reports, and
/// releases the others. It has no clock, socket or thread of its own.
class Watch {
 public:
  Watch(int rank, int ranks, Timeouts timeouts, WatchEnvironment& environment);

  // `now` is on a clock that starts at 0, and stands still while this process is suspended.
  void receive(Message message, double now);
  void tick(double now);

  /// How soon `tick` is due again.
  double seconds_to_next_tick() const { return detector_.seconds_to_next_tick(); }

  /// Sends a heartbeat at the next tick.
  void greet() { detector_.greet(); }

  /// Tells all ranks, sooner than the end of a long step would, that this one has been asked to save and stop.
  void request_stop(double now);
  std::optional<double> stop_requested_at() const { return stop_requested_at_; }

  void begin_farewell() { detector_.begin_farewell(); }
  bool farewell_is_over() const { return detector_.farewell_is_over(); }

  /// The one in force.
  double timeout_seconds() const { return starting_ ? timeouts_.starting_seconds : timeouts_.running_seconds; }

 private:
  bool is_concerned(const Status& own) const;
  void weigh(RankStates states, double asked_at, double now);
  double seconds_of_grace(RankStates states, const Verdict& verdict) const;
  void conclude(RankStates states, const Verdict& verdict);

  int rank_;
  Timeouts timeouts_;
  WatchEnvironment& environment_;
  FailureDetector detector_;
  bool starting_ = true;
  std::optional<double> stop_requested_at_;
  bool has_warned_ = false;
  std::optional<double> doomed_at_;  ///< When a verdict first called for the job's end.
};

}  // namespace lockstep
