#pragma once

#include "train/run_plan.hpp"

namespace lockstep {

/// Tells `lockstep run`, if it started the job, that training begins after `step`, and what a restart would need. All
/// ranks call it together.
void announce_training(Job& job, const TrainOptions& options, const RunPlan& plan, std::uint64_t step);

}  // namespace lockstep
