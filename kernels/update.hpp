#pragma once

// One weight's update, by PyTorch's formulas, or for FTRL by TensorFlow's.

#include <cmath>

#include "kernels/host_device.hpp"

namespace lockstep {

enum class UpdateKind { sgd, sgd_momentum, sgd_nesterov, adam, ftrl };

/// One step's constants, worked out on the host in double precision.
struct UpdateRule {
  UpdateKind kind = UpdateKind::sgd;
  float step_size = 0;      ///< The learning rate; for Adam, over its first bias correction.
  float coupled_decay = 0;  ///< This much of the weight is added to its gradient.
  float weight_factor = 1;  ///< AdamW's decoupled decay.
  float momentum = 0;       ///< SGD only.
  float stddev_scale = 1;   ///< Adam only: 1 over the root of its second bias correction.
  float l1 = 0;             ///< FTRL only, like `l2`.
  float l2 = 0;
  float one_less_beta1 = 0.1F;  ///< Adam only, like the rest.
  float beta2 = 0.999F;
  float one_less_beta2 = 0.001F;
  float epsilon = 1e-8F;
};

inline constexpr float kFtrlFirstAccumulator = 0.1F;

LOCKSTEP_HOST_DEVICE void sgd_update(const UpdateRule& rule, float gradient, float& weight) {
  weight -= rule.step_size * (gradient + rule.coupled_decay * weight);
}

LOCKSTEP_HOST_DEVICE void sgd_momentum_update(const UpdateRule& rule, float gradient, float& weight, float& velocity) {
  velocity = rule.momentum * velocity + (gradient + rule.coupled_decay * weight);
  weight -= rule.step_size * velocity;
}

LOCKSTEP_HOST_DEVICE void sgd_nesterov_update(const UpdateRule& rule, float gradient, float& weight, float& velocity) {
  gradient += rule.coupled_decay * weight;
  velocity = rule.momentum * velocity + gradient;
  weight -= rule.step_size * (gradient + rule.momentum * velocity);
}

LOCKSTEP_HOST_DEVICE void adam_update(const UpdateRule& rule, float gradient, float& weight, float& mean,
                                      float& square) {
  gradient += rule.coupled_decay * weight;
  mean += rule.one_less_beta1 * (gradient - mean);
  square = rule.beta2 * square + rule.one_less_beta2 * gradient * gradient;
  const float stddev = std::sqrt(square) * rule.stddev_scale + rule.epsilon;
  weight = weight * rule.weight_factor - rule.step_size * (mean / stddev);
}

/// ApplyFtrl with a learning rate power of -0.5. The accumulator is `squares` plus its first value, so that all state
/// starts at zero. The step size is above 0.
LOCKSTEP_HOST_DEVICE void ftrl_update(const UpdateRule& rule, float gradient, float& weight, float& linear,
                                      float& squares) {
  gradient += rule.coupled_decay * weight;
  const float old_root = std::sqrt(squares + kFtrlFirstAccumulator);
  squares += gradient * gradient;
  const float root = std::sqrt(squares + kFtrlFirstAccumulator);
  // root - old_root, in a form that does not cancel.
  const float growth = gradient * gradient / (root + old_root);
  linear += gradient - growth / rule.step_size * weight;
  const float shrunk = (linear < 0 ? -rule.l1 : rule.l1) - linear;
  weight = std::fabs(linear) <= rule.l1 ? 0.0F : shrunk / (root / rule.step_size + 2 * rule.l2);
}

}  // namespace lockstep
