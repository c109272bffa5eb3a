#pragma once

#include "engine/problem.hpp"
#include "lockstep/options.hpp"

namespace lockstep {

// These refuse bad values and combinations before any data is read.

void check_options(const TrainOptions& options);
void check_options(const EvalOptions& options);
void check_options(const SamplingOptions& options);

/// Refuses options that are only for language models, or for all others.
void check_fits_kind(const ProblemOptions& options, bool is_language_model);

/// What to compute with for this data and model. Refuses a choice that they rule out.
ComputeOptions compute_for(const Job& job, const ProblemOptions& problem, const ModelOutline& model,
                           ComputeOptions wanted);

}  // namespace lockstep
