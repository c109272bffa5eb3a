#pragma once

#include <ctime>

#include "watch/rank_state.hpp"

namespace lockstep {

/// What a watchdog asks of the job, from its own thread.
class Watched {
 public:
  virtual ~Watched() = default;

  virtual Position position() const = 0;

  /// Grows whenever the rank gets anywhere.
  virtual std::uint64_t advances() const = 0;
};

/// Follows the job's thread from the watchdog's, on a clock that stands still while the process is suspended.
class Observer {
 public:
  /// Call it on the job's thread. The timeout decides how long a gap between looks is a suspension.
  Observer(const Watched& watched, double timeout_seconds);

  /// Moves the clock on, and returns it.
  double look();

  /// As of the last look. It leaves the fate and the silences to others.
  Status status() const;

  /// Whether the process woke from a long suspension a moment ago.
  bool has_just_woken() const;

 private:
  bool used_the_cpu();

  const Watched& watched_;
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
