#pragma once

// The agreement between a step's reduction and its update. It lives in the back end's memory, so that a step need
// not wait for the host.

#include <cmath>

#include "kernels/host_device.hpp"

namespace lockstep {

/// How many ranks ask for each. They ride with the step's sums, so that all ranks act on them at the same step.
struct Votes {
  float stop = 0;
  float save = 0;
  float abandon = 0;  ///< They did not finish their passes, so the step must change nothing.
};

/// Sums over the whole batch. All members are floats, so that ranks can add them as an array.
struct StepSums {
  float loss = 0;
  float gradient_squares = 0;
  Votes votes;
};

struct GateRule {
  float samples = 1;
  float clip_norm = 0;  ///< 0 for no clipping.
};

struct Gate {
  float scale = 0;  ///< Turns summed gradients into the clipped mean.
  float loss_sum = 0;
  float gradient_norm = 0;  ///< Of the mean gradient, before clipping.
  bool poisoned = false;    ///< Sticks, and blocks every update.
  Votes votes;
};

LOCKSTEP_HOST_DEVICE void decide_gate(const StepSums& sums, const GateRule& rule, Gate& gate) {
  gate.loss_sum = sums.loss;
  gate.votes = sums.votes;
  gate.gradient_norm = std::sqrt(sums.gradient_squares) / rule.samples;
  gate.poisoned =
      gate.poisoned || sums.votes.abandon > 0 || !std::isfinite(sums.loss) || !std::isfinite(sums.gradient_squares);
  const float clip = rule.clip_norm / (gate.gradient_norm + 1e-6F);
  gate.scale = (rule.clip_norm > 0 && clip < 1 ? clip : 1) / rule.samples;
}

}  // namespace lockstep
