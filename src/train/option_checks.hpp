#pragma once

#include "lockstep/options.hpp"

namespace lockstep {

// These refuse bad values and combinations before any data is read.

void check_options(const TrainOptions& options);
void check_options(const EvalOptions& options);

}  // namespace lockstep
