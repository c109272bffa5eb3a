#pragma once

#include <cstdint>

#include "backend/tensor.hpp"
#include "lockstep/choices.hpp"

namespace lockstep::op {

/// Under ce, a class for each row, or `kIgnoredClass`. Otherwise a value for each output.
struct Targets {
  const std::int32_t* classes = nullptr;
  const float* values = nullptr;
};

/// Each row's loss, and that loss's gradient unless `gradient.data` is null. bce and mse take the mean over the
/// outputs.
/// Under ce, the gradient may replace the outputs.
struct ComputeLoss {
  Loss kind;
  ConstMatrix outputs;
  Targets targets;
  float* row_losses;
  Matrix gradient;
  float smoothing = 0;      ///< Under ce, the share of a target that is spread over all classes.
  std::size_t padding = 0;  ///< Under ce, the last columns, which are no classes. Always 0 on a CPU.
};

/// The column of each row's largest value, as a float. The first of equals wins. With NaN it is any column.
struct ArgMax {
  ConstMatrix values;
  float* places;
  std::size_t padding = 0;  ///< The last columns, which do not count.
};

}  // namespace lockstep::op
