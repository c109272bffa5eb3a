#pragma once

#include <memory>
#include <optional>
#include <string>

#include "watch/inquiry.hpp"
#include "watch/message.hpp"
#include "watch/pinger.hpp"
#include "watch/verdict.hpp"
#include "watch/warnings.hpp"

namespace lockstep {

/// All that a `Watch` knows of the world, and does to it. Tests simulate it.
class Surroundings {
 public:
  virtual ~Surroundings() = default;

  /// This rank's status, apart from what it has heard of others.
  virtual Status status() = 0;

  /// Adds this rank's error, and its stack if it has crashed or has been stalled for `timeout_seconds`.
  virtual void add_details(Testimony& testimony, double timeout_seconds) = 0;

  /// What is known of a rank without asking it.
  virtual RankState look_up(int rank) = 0;

  /// Of each host, ascending. Empty until the ranks have met.
  virtual std::span<const int> first_ranks() = 0;

  virtual void send(int rank, const Message& message) = 0;
  virtual void warn(RankStates states, const Verdict& verdict, double limit_seconds) = 0;
  virtual void withdraw(std::span<const int> culprits) = 0;

  /// Of a failure, or that all scripts have ended.
  virtual void report(RankStates states, const Verdict& verdict) = 0;
  virtual void exit(int code) = 0;
};

struct Timeouts {
  double running_seconds = 0;  ///< 0 for none.
  double starting_seconds = 0;
  double after_sigterm_seconds = 1;  ///< Until the launcher sends SIGKILL.
};

/// One rank's part in the watchdogs' protocol, with no clock, socket or thread of its own.
///
/// A healthy job sends only heartbeats. A rank with a concern passes it to lower ranks, and the lowest that can be
/// reached holds an inquiry, judges, reports, and releases the others. docs/architecture.md says more.
class Watch {
 public:
  Watch(int rank, int ranks, Timeouts timeouts, Surroundings& surroundings);

  // `now` is on a clock that starts at 0, and stands still while this process is suspended.
  void receive(Message message, double now);
  void tick(double now);

  /// How soon `tick` is due again.
  double seconds_to_next_tick() const;

  /// Sends a heartbeat at the next tick.
  void greet() { next_heartbeat_ = 0; }

  /// Tells all ranks, sooner than the end of a long step would, that this one has been asked to save and stop.
  void request_stop(double now);
  std::optional<double> stop_requested_at() const { return stop_requested_at_; }

  /// This rank is done. The farewell is over once all are, so none is left frozen with nobody to see it.
  void begin_farewell();
  bool farewell_is_over() const { return farewell_level_ > links_; }

  /// Scripts take their leave through a verdict, since one that has ended may yet be waited for.
  bool scripts_have_ended() const { return scripts_have_ended_; }

  /// The one in force.
  double timeout_seconds() const { return starting_ ? timeouts_.starting_seconds : timeouts_.running_seconds; }

 private:
  struct Link {
    std::optional<double> heard_at;
    int farewell_level = 0;
  };

  double patience_seconds() const;
  Status status(double now);
  Testimony testimony(double now, double timeout_seconds);
  void send(int rank, Subject subject, int number = 0);

  void hear_heartbeat(const Message& message, double now);
  void note_gap(double seconds, double now);
  void beat(double now);
  void ping(const Status& own, double now);
  bool is_concerned(const Status& own) const;
  void raise_concern(bool urgent, double now);
  void inquire_by(double time);
  void conduct_inquiry(double now);
  void weigh(RankStates states, double asked_at, double now);
  bool may_be_cut_off(RankStates states) const;
  double seconds_of_grace(RankStates states, const Verdict& verdict) const;
  void conclude(RankStates states, const Verdict& verdict);
  void leave(int code);

  int rank_;
  int ranks_;
  int links_;
  Timeouts timeouts_;
  double heartbeat_seconds_;
  Surroundings& surroundings_;
  bool starting_ = true;
  bool in_script_ = false;
  bool scripts_have_ended_ = false;
  double pace_ = 1;  ///< Scales the waits before a report, which add up to under a second.

  std::array<Link, kMostLinks> watched_;
  double next_heartbeat_;
  Pinger pinger_;
  std::optional<double> mended_at_;
  std::optional<double> stop_requested_at_;
  int farewell_level_ = 0;  ///< At level n, this rank knows that the last 2^(n-1) ranks up to itself are done.

  std::array<double, 2> next_concern_{};  ///< Plain, and urgent.
  std::optional<double> take_over_at_;    ///< If no lower rank has noted the concern by then.
  bool urgent_ = false;

  std::optional<double> inquire_at_;
  double rest_until_ = 0;  ///< No inquiry before then, unless it is urgent.
  std::unique_ptr<Inquiry> inquiry_;
  int inquiries_ = 0;
  Warnings warnings_;
  std::optional<double> doomed_at_;  ///< When a verdict first called for the job's end.
};

}  // namespace lockstep
