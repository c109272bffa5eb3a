#include "optim/schedule.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace lockstep {

double learning_rate_at(const OptimizerOptions& options, std::uint64_t step, const ScheduleLength& length) {
  const std::uint64_t warmup = options.warmup_steps;
  if (step < warmup) return options.learning_rate * static_cast<double>(step + 1) / static_cast<double>(warmup);
  if (options.schedule == ScheduleKind::constant) return options.learning_rate;
  const std::uint64_t start = std::max(warmup, length.changed_at_step);
  const double done_before = start == warmup ? 0
                                             : static_cast<double>(start - warmup) /
                                                   (length.steps_before_change - static_cast<double>(warmup));
  const double done =
      done_before + (1 - done_before) * static_cast<double>(step - start) / static_cast<double>(length.steps - start);
  const double factor =
      options.schedule == ScheduleKind::linear ? 1 - done : (1 + std::cos(std::numbers::pi * done)) / 2;
  return options.min_learning_rate + (options.learning_rate - options.min_learning_rate) * factor;
}

}  // namespace lockstep
