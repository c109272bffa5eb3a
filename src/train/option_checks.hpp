#pragma once

#include "lockstep/options.hpp"

namespace lockstep {

// These refuse bad values and combinations before any data is read.

void check_options(const TrainOptions& options);
void check_options(const EvalOptions& options);

/// What to compute with on this data. Refuses a choice that sparse data rules out.
ComputeOptions compute_for(const ProblemOptions& problem, ComputeOptions wanted);

}  // namespace lockstep
