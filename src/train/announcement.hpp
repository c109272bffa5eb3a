#pragma once

#include "train/run_plan.hpp"
#include "train/run_writer.hpp"

namespace lockstep {

/// Tells `lockstep run`, if it started the job, that training begins, and what a restart would need. All
/// ranks call it together.
void announce_training(Job& job, const TrainOptions& options, const RunPlan& plan, const RunWriter& writer);

}  // namespace lockstep
