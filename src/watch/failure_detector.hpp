#pragma once

#include <limits>
#include <memory>
#include <optional>

#include "watch/inquiry.hpp"
#include "watch/message.hpp"
#include "watch/pinger.hpp"
#include "watch/verdict.hpp"

namespace lockstep {

/// What a `FailureDetector` knows of its own rank and of the others, and how it reaches them. Tests simulate it.
class Peers {
 public:
  virtual ~Peers() = default;

  /// This rank's status, apart from what it has heard of others.
  virtual Status status() = 0;

  /// Adds what only an inquiry needs, such as this rank's error, or its stack if it has stalled for `timeout_seconds`.
  virtual void add_details(Reply& reply, double timeout_seconds) = 0;

  /// What is known of a rank without asking it.
  virtual RankState look_up(int rank) = 0;

  /// Whether a rank's process is known to have ended, so that nobody need wait for its answer.
  virtual bool has_left(int /*rank*/) { return false; }

  /// Of each host, ascending. Empty until the ranks have met.
  virtual std::span<const int> first_ranks() = 0;

  virtual void send(int rank, const Message& message) = 0;
};

inline constexpr double kNever = std::numeric_limits<double>::infinity();

/// How long a host that may be cut off holds its verdict back. The others' pings begin a heartbeat late, and an inquiry
/// takes time.
inline constexpr double kSecondsForTheMajority = 1.5;

/// Of messages that the sender will not be there to repeat.
inline constexpr int kCopiesOfLastWords = 3;

double heartbeat_seconds_for(double timeout_seconds);

/// One rank's part in the protocol by which watchdogs learn the state of all ranks. It has no clock, socket or thread,
/// and decides nothing about the job.
///
/// A healthy job sends only heartbeats. A rank with a concern passes it to lower ranks, and the lowest that can be
/// reached holds an inquiry. docs/architecture.md says more.
class FailureDetector {
 public:
  struct InquiryResult {
    std::vector<RankState> states;
    double asked_at = 0;
  };

  FailureDetector(int rank, int ranks, double heartbeat_seconds, Peers& peers);

  /// 0 for none.
  void set_timeout(double seconds) { timeout_seconds_ = seconds; }

  /// Scales the waits before a report, which add up to under a second.
  void set_pace(double pace) { pace_ = pace; }
  double pace() const { return pace_; }

  /// After which a delay is a concern.
  double patience_seconds() const;

  double seconds_to_next_tick() const;

  // `now` is on a clock that starts at 0, and stands still while this process is suspended.

  /// Ignores the subjects that are not the protocol's own.
  void receive(Message message, double now);

  Status status(double now);
  Reply reply(double now, double timeout_seconds);

  /// Sends the heartbeats and pings that are due. Returns whether there was a heartbeat.
  bool beat(const Status& own, double now);

  /// Makes a heartbeat due.
  void greet() { next_heartbeat_ = 0; }

  /// Whether a rank that this one watches has been silent for too long. One that was never heard counts if `held_up`.
  bool misses_a_rank(const Status& own, bool held_up) const;

  void raise_concern(bool urgent, double now);
  void inquire_by(double time);

  /// No inquiry before `time`, unless it is urgent.
  void rest_until(double time) { rest_until_ = time; }

  /// Rests until `time`, and then inquires. If `deadline` is earlier or soon after, it stands in for `time`.
  void inquire_again(double time, double deadline);

  /// Starts or continues this rank's inquiry, if it is to hold one. Returns the result once.
  std::optional<InquiryResult> conduct_inquiry(double now);

  /// Adds this rank's own answer, and what is known of those that gave none.
  InquiryResult close(Inquiry& inquiry, double now);

  /// Whether this rank's host may be the one that is cut off, though the others seem to be.
  bool may_be_cut_off(RankStates states) const;

  void send(int rank, Subject subject, int number = 0);
  void send_to_watchers(Subject subject, int number = 0);
  void send_to_all(Subject subject, int number = 0);

  /// This rank is done. The farewell is over once all are, so none is left frozen with nobody to see it.
  void begin_farewell();
  bool farewell_is_over() const { return farewell_level_ > links_; }

 private:
  struct Link {
    std::optional<double> heard_at;
    int farewell_level = 0;
  };

  void hear_heartbeat(const Message& message, double now);
  void note_gap(double seconds, double now);
  void advance_farewell();
  void ping(const Status& own, double now);

  int rank_;
  int ranks_;
  int links_;
  double heartbeat_seconds_;
  Peers& peers_;
  double timeout_seconds_ = 0;
  double pace_ = 1;

  std::array<Link, kMaxLinks> watched_;
  double next_heartbeat_;
  Pinger pinger_;
  std::optional<double> mended_at_;
  int farewell_level_ = 0;  ///< At level n, this rank knows that the last 2^(n-1) ranks up to itself are done.

  std::array<double, 2> next_concern_{};  ///< Plain, and urgent.
  std::optional<double> take_over_at_;    ///< If no lower rank has noted the concern by then.
  bool urgent_ = false;

  std::optional<double> inquire_at_;
  double rest_until_ = 0;
  std::unique_ptr<Inquiry> inquiry_;
  int inquiries_ = 0;
};

}  // namespace lockstep
