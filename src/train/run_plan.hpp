#pragma once

#include "checkpoint/checkpoint_file.hpp"
#include "data/batch_plan.hpp"
#include "optim/schedule.hpp"
#include "train/memory_choices.hpp"

namespace lockstep {

/// All that is decided about a run before its model is allocated.
struct RunPlan {
  BatchPlan batches;
  std::uint64_t total_steps = 0;
  ChosenMemory memory;

  ScheduleLength schedule_length(const TrainOptions& options) const;
};

/// `run.mapped_data_bytes` is the whole size of the data's mapped files, which the plan lowers to what the run will
/// read. `checkpoint` is null, or the one to resume. All ranks call it together.
RunPlan plan_run(MemoryNeeds::Run run, const Checkpoint* checkpoint);

}  // namespace lockstep
