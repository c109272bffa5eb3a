#pragma once

#include <algorithm>
#include <limits>

#include "checkpoint/retention.hpp"
#include "lockstep/options.hpp"

namespace lockstep {

/// Says when the next checkpoint is due. It has no clock of its own.
class CheckpointSchedule {
 public:
  /// `expected_seconds` is a guess at a checkpoint's cost, which serves until one has been measured.
  CheckpointSchedule(CheckpointInterval every, double expected_seconds, double now)
      : every_(every), cost_seconds_(expected_seconds), saved_at_seconds_(now) {}

  /// The answer is the same on all ranks.
  bool is_due_after(std::uint64_t steps) const { return every_.steps > 0 && steps % every_.steps == 0; }

  /// A write that is under way holds the next one back for a while, since training would have to wait for it.
  double due_at(bool is_writing) const {
    const double interval =
        every_.is_automatic() ? std::clamp(cost_seconds_ / kShareOfTime, kMinSeconds, kMaxSeconds) : every_.seconds;
    if (interval <= 0) return std::numeric_limits<double>::infinity();
    return saved_at_seconds_ + std::max(interval, is_writing ? kMaxSeconds : 0);
  }

  void begin(double now) { saved_at_seconds_ = now; }
  /// Takes the latest one's pause and write together.
  void measure(double cost_seconds) { cost_seconds_ = cost_seconds; }

  /// Automatic checkpoints may be seconds apart, so all but the newest two are thinned to one in ten minutes.
  Retention retention(std::uint64_t count) const { return {count, every_.is_automatic() ? kMaxSeconds : 0}; }

 private:
  static constexpr double kShareOfTime = 0.02;
  static constexpr double kMinSeconds = 5;
  static constexpr double kMaxSeconds = 600;

  CheckpointInterval every_;
  double cost_seconds_;
  double saved_at_seconds_;
};

}  // namespace lockstep
