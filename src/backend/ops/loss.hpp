#pragma once

#include <cstdint>

#include "backend/tensor.hpp"
#include "lockstep/options.hpp"

namespace lockstep::op {

/// Under ce, a class for each row. Otherwise a value for each output.
struct Targets {
  const std::int32_t* classes = nullptr;
  const float* values = nullptr;
};

/// Each row's loss, and that loss's gradient unless `gradient.data` is null. bce and mse take the mean over the
/// outputs.
/// Under ce on a CPU, the gradient may replace the outputs.
struct ComputeLoss {
  Loss kind;
  ConstMatrix outputs;
  Targets targets;
  float* row_losses;
  Matrix gradient;
  float smoothing = 0;  ///< Under ce, the share of a target that is spread over all classes.
};

}  // namespace lockstep::op
