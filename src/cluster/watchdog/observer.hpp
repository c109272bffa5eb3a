#pragma once

#include <ctime>

#include "cluster/activity.hpp"
#include "cluster/watchdog/rank_state.hpp"

namespace lockstep {

/// Follows the job's thread from the watchdog's, on a clock that stands still while the process is suspended.
class Observer {
 public:
  /// Call it on the job's thread. A gap of more than `longest_gap_seconds` between looks is a suspension.
  Observer(const Activity& activity, double longest_gap_seconds);

  /// Moves the clock on, and returns it.
  double look();

  /// As of the last look. It leaves the fate and the silences to others.
  Status status() const;

  /// Whether the process woke from a long suspension a moment ago.
  bool has_just_woken() const;

 private:
  bool used_the_cpu();

  const Activity& activity_;
  double longest_gap_seconds_;
  clockid_t cpu_clock_{};
  timespec cpu_time_{};
  double last_look_;
  double now_ = 0;
  Position position_;
  std::uint64_t advances_ = 0;
  double advanced_at_ = 0;
  double met_others_at_ = 0;
  std::optional<double> woke_at_;
};

}  // namespace lockstep
