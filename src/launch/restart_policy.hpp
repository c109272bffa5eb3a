#pragma once

#include <cstdint>
#include <optional>

#include "launch/roster.hpp"
#include "watch/result_line.hpp"

namespace lockstep {

struct RestartLimits {
  std::uint64_t max_restarts = 3;  ///< In a row without a new checkpoint.
  int min_ranks = 1;
  double wait_seconds = 600;  ///< For hosts.
  bool counts_all = false;    ///< Restarts after the loss of a host too, as torchrun does for a script.
};

/// How an attempt failed.
struct Fault {
  enum class Kind {
    crash,    ///< A rank died, froze, stalled or was cut off.
    link,     ///< Two hosts could not reach each other.
    refusal,  ///< Before training, the ranks found their data, disks or builds unfit.
    memory,   ///< Before training, they found too little memory.
  };
  Kind kind = Kind::crash;
  std::vector<std::string> culprits;  ///< Their hosts, in the order of the ranks.
  HostNames unreachable;

  bool is_refusal() const { return kind == Kind::refusal || kind == Kind::memory; }
};

/// Decides where a job runs next, when it waits, and when it gives up. It is a pure function of the job's history, with
/// no clock or process of its own, so tests run it through simulated months.
class RestartPolicy {
 public:
  enum class Action {
    launch,
    wait,
    give_up_restarting,  ///< At `max_restarts`.
    give_up_waiting,     ///< After `wait_seconds`.
    accept_refusal,      ///< Other hosts or more time would not help.
  };

  RestartPolicy(Roster roster, RestartLimits limits);

  Roster& roster() { return roster_; }
  const Roster& roster() const { return roster_; }
  const RestartLimits& limits() const { return limits_; }

  /// Of the latest attempt.
  const Allocation& allocation() const { return allocation_; }
  double wait_seconds_left(double now) const { return limits_.wait_seconds - (now - waiting_since_.value_or(now)); }

  /// Between attempts, and before the first. After `launch`, the `allocation` is the new attempt's.
  Action next(double now);

  /// The attempt has begun to train. If its data has shards, its number of ranks cannot change.
  void record_training(const TrainingStart& start);
  /// The job has a checkpoint that it did not have before.
  void record_checkpoint();
  void record_fault(const Fault& fault, double now);

  /// While an attempt trains: whether it should stop at its next checkpoint, to continue on other hosts.
  bool wants_pause(double now) const;
  /// The attempt's hosts that are no longer listed.
  std::vector<std::string> unlisted_hosts() const;

 private:
  Allocation best_allocation(double now) const;
  void keep_hosts_for_checkpoint(Allocation& next) const;
  std::vector<std::string> hosts_to_exclude(const Fault& fault) const;
  void record_shortage(double now);

  Roster roster_;
  RestartLimits limits_;
  Allocation allocation_;
  Allocation proven_;  ///< Of the last attempt that trained, or else of the first.
  bool has_trained_ = false;
  bool is_training_ = false;
  bool has_shards_ = false;
  bool may_have_private_disks_ = false;
  int min_ranks_without_cooldown_ = 1;  ///< Fewer have been found too few once.

  // Since the last checkpoint.
  std::uint64_t restarts_in_a_row_ = 0;
  HostNames excused_;

  std::optional<double> waiting_since_;
  /// After a refusal for lack of hosts or memory, the same hosts are tried again at this time.
  std::optional<double> retry_at_;
  std::optional<Action> verdict_;
};

}  // namespace lockstep
