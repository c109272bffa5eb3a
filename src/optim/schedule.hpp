#pragma once

#include <cstdint>

#include "lockstep/optimizer_options.hpp"

namespace lockstep {

struct ScheduleLength {
  std::uint64_t steps = 0;

  // A run that counts epochs has another number of steps once its batch size changes. Its schedule then continues from
  // the share that it had done, with no jump.
  std::uint64_t changed_at_step = 0;
  double steps_before_change = 0;  ///< That the whole run would have had.
};

/// The learning rate of `step`, counted from 0. It climbs in a line through the warm-up, and then follows the schedule
/// over the steps that remain.
double learning_rate_at(const OptimizerOptions& options, std::uint64_t step, const ScheduleLength& length);

}  // namespace lockstep
