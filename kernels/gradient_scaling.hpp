#pragma once

// The gradient scale and the non-finite check, which come between a step's reduction and its update. They live in the
// back end's memory, so that a step need not wait for the host.

#include <cmath>

#include "kernels/host_device.hpp"

namespace lockstep {

/// How many ranks ask to stop, to save, or to discard the step. The counts are appended to the all-reduce of the loss,
/// so that all ranks act on them at the same step.
struct Votes {
  float stop = 0;
  float save = 0;
  float abandon = 0;  ///< They did not finish their passes, so the step must change nothing.
};

/// Sums over the whole batch. All members are floats, so that ranks can add them as an array.
struct StepSums {
  float loss = 0;
  float gradient_squares = 0;
  // The host supplies the rest.
  float loss_weight = 1;  ///< How many losses were summed: one for each sample, or for each token.
  float tokens = 0;       ///< That a language model has read.
  Votes votes;
};

struct GradientScaling {
  float scale = 0;  ///< Turns summed gradients into the clipped mean.
  float loss_sum = 0;
  float loss_weight = 0;
  float tokens = 0;
  float gradient_norm = 0;    ///< Of the mean gradient, before clipping.
  bool skips_update = false;  ///< Set by a non-finite or abandoned step, and kept for all later ones.
  Votes votes;
};

/// A `clip_norm` of 0 turns clipping off.
LOCKSTEP_HOST_DEVICE void compute_scaling(const StepSums& sums, float clip_norm, GradientScaling& scaling) {
  scaling.loss_sum = sums.loss;
  scaling.loss_weight = sums.loss_weight > 0 ? sums.loss_weight : 1;  // A batch may have only ignored labels.
  scaling.tokens = sums.tokens;
  scaling.votes = sums.votes;
  scaling.gradient_norm = std::sqrt(sums.gradient_squares) / scaling.loss_weight;
  scaling.skips_update = scaling.skips_update || sums.votes.abandon > 0 || !std::isfinite(sums.loss) ||
                         !std::isfinite(sums.gradient_squares);
  const float clip = clip_norm / (scaling.gradient_norm + 1e-6F);
  scaling.scale = (clip_norm > 0 && clip < 1 ? clip : 1) / scaling.loss_weight;
}

}  // namespace lockstep
