#pragma once

#include <span>

#include "backend/tensor.hpp"
#include "kernels/gate.hpp"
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

/// Runs `decide_gate`.
struct Decide {
  const StepSums* sums;
  GateRule rule;
  Gate* gate;
};

/// Equal runs of weights, their gradients and the optimizer's state. State that the rule does not use is null.
struct UpdateView {
  std::span<float> weights;
  const float* gradients = nullptr;
  float* first_moment = nullptr;
  float* second_moment = nullptr;
};

/// Scales the gradients by the gate and applies them in one pass, or does nothing if the gate is poisoned.
/// A weight's result does not depend on its place in `view`.
struct Update {
  UpdateRule rule;
  const Gate* gate;
  UpdateView view;
};

/// value = kept * value + share * sum + offset, unless the gate is poisoned.
struct UpdateStatistics {
  const Gate* gate;
  std::span<float> values;
  const float* sums;
  float kept = 1;
  float share = 0;
  float offset = 0;
};

}  // namespace lockstep::op
