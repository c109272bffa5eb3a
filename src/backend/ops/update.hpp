#pragma once

#include <span>

#include "backend/tensor.hpp"
#include "kernels/gradient_scaling.hpp"
#include "kernels/update.hpp"

namespace lockstep::op {

// The two sums add in fixed blocks, so that the thread count does not change their bits.

struct Sum {
  std::span<const float> values;
  float* total;
};

struct SumOfSquares {
  std::span<const float> values;
  float* total;
};

/// Runs `compute_scaling`.
struct ComputeScaling {
  const StepSums* sums;
  float clip_norm;
  GradientScaling* scaling;
};

/// Equal runs of weights, their gradients and the optimizer's state. State that the rule does not use is null.
struct UpdateView {
  std::span<float> weights;
  const float* gradients = nullptr;
  float* first_moment = nullptr;
  float* second_moment = nullptr;
};

/// Scales the gradients and applies them in one pass, unless the scaling `skips_update`.
/// A weight's result does not depend on its place in `view`.
struct Update {
  UpdateRule rule;
  const GradientScaling* scaling;
  UpdateView view;
};

/// value = kept * value + share * sum + offset, unless the scaling `skips_update`.
struct UpdateStatistics {
  const GradientScaling* scaling;
  std::span<float> values;
  const float* sums;
  float kept = 1;
  float share = 0;
  float offset = 0;
};

}  // namespace lockstep::op
