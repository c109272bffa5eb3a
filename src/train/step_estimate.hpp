#pragma once

#include "engine/samples.hpp"

namespace lockstep {

/// About how long a language model's step takes: its multiply-adds, at the speed of a matmul that is timed now. It
/// leaves out the time between hosts. All ranks call it together.
double estimate_step_seconds(const Model& model, const Samples& samples, double samples_a_rank, bool recomputes);

}  // namespace lockstep
