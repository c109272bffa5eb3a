#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "cluster/activity.hpp"
#include "lockstep/result.hpp"

namespace lockstep {

enum class StepPhase { batch, forward, backward, reduce, update };

/// Names the phases of a step for reports and traces, and times them.
/// Reading the clock would show in a step of microseconds, so of those it times only a sample.
class StepTimer {
 public:
  explicit StepTimer(Activity& activity) : activity_(activity) {}

  void begin_step();
  void enter(StepPhase phase);
  void end_step();

  /// The mean time of each phase, or nothing before the first step.
  std::optional<PhaseTimes> mean_times() const;

 private:
  void book_time();

  Activity& activity_;
  int steps_to_skip_ = 0;
  bool timing_ = false;
  StepPhase phase_ = StepPhase::batch;
  double step_start_seconds_ = 0;
  double booked_until_seconds_ = 0;
  double waited_before_seconds_ = 0;
  std::array<double, 5> work_seconds_{};
  double wait_seconds_ = 0;
  std::uint64_t steps_timed_ = 0;
};

}  // namespace lockstep
