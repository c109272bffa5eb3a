#include "optim/schedule.hpp"

#include <cmath>
#include <numbers>

namespace lockstep {

double learning_rate_at(const OptimizerOptions& options, std::uint64_t step, std::uint64_t total_steps) {
  const std::uint64_t warmup = options.warmup_steps;
  if (step < warmup) return options.learning_rate * static_cast<double>(step + 1) / static_cast<double>(warmup);
  if (options.schedule == ScheduleKind::constant) return options.learning_rate;
  const double done = static_cast<double>(step - warmup) / static_cast<double>(total_steps - warmup);
  const double factor =
      options.schedule == ScheduleKind::linear ? 1 - done : (1 + std::cos(std::numbers::pi * done)) / 2;
  return options.min_learning_rate + (options.learning_rate - options.min_learning_rate) * factor;
}

}  // namespace lockstep
