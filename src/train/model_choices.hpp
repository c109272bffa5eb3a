#pragma once

// The options that only make sense for some models and data.

#include "data/batch_plan.hpp"
#include "engine/model.hpp"
#include "engine/problem.hpp"
#include "lockstep/options.hpp"

namespace lockstep {

BuildOptions build_options_for(const TrainingProblem& problem, const TrainOptions& options, StoredTypes stored_types,
                               Monitor& monitor);

/// Refuses those that do not fit the model.
void check_model_choices(const Model& model, const TrainOptions& options);

/// Of norm groups that leave ranks idle, or that are larger than a micro-batch.
void warn_of_norm_groups(const Model& model, const BatchPlan& plan, const TrainOptions& options);

}  // namespace lockstep
