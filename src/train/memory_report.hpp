#pragma once

#include "lockstep/result.hpp"
#include "train/run_plan.hpp"

namespace lockstep {

/// The memory and what was done to save it. A dry run also gets its parts, and the disk.
void summarize_memory(const RunPlan& plan, const Samples& samples, const CheckpointLayout& layout, const Model& model,
                      const TrainOptions& options);

/// Refuses a run that does not fit.
void require_memory(const RunPlan& plan, const Job& job, const TrainOptions& options);

/// Of the ranks with the most. All call it together.
MemoryUse memory_use(const Engine& engine, const ChosenMemory& memory);

}  // namespace lockstep
