#pragma once

#include <cstdint>

#include "cluster/joint_error.hpp"
#include "train/batch_pass.hpp"

namespace lockstep {

struct NonFinite {
  JointError error;
  bool is_in_the_data = false;  ///< Otherwise training has diverged, and the weights are not worth keeping.
};

/// Finds where NaN or infinity began in `step`. The weights that the step saw have been kept, so it is simply run
/// again, and watched. All ranks call it together.
NonFinite trace_non_finite(const Model& model, BatchPass& pass, std::uint64_t step);

}  // namespace lockstep
