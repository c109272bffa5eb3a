#pragma once

#include "checkpoint/checkpoint_file.hpp"
#include "data/batch_plan.hpp"
#include "lockstep/result.hpp"
#include "optim/schedule.hpp"
#include "train/memory_choices.hpp"

namespace lockstep {

/// All that is decided about a run before its model is allocated.
struct RunPlan {
  BatchPlan batches;
  BatchOrigin batch_origin;
  std::uint64_t total_steps = 0;
  ChosenMemory memory;

  ScheduleLength schedule_length(const TrainOptions& options) const;
};

/// `run` has all bytes of the data's mapped files. `checkpoint` is null, or the one to resume. All ranks call it
/// together.
RunPlan plan_run(MemoryNeeds::Run run, const Checkpoint* checkpoint);

/// The memory and what was done to save it. A dry run also gets its parts, and the disk.
void summarize_memory(const RunPlan& plan, const Samples& samples, const CheckpointLayout& layout, const Model& model,
                      const TrainOptions& options);

/// Refuses a run that does not fit.
void require_memory(const RunPlan& plan, const Job& job, const TrainOptions& options);

/// Of the ranks with the most. All call it together.
MemoryUse memory_use(const Engine& engine, const ChosenMemory& memory);

}  // namespace lockstep
