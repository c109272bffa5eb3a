#pragma once

// One weight's update, by PyTorch's formulas.

#include <cmath>

#include "kernels/host_device.hpp"

namespace lockstep {

enum class UpdateKind { sgd, sgd_momentum, adam };

/// One step's constants, worked out on the host in double precision.
struct UpdateRule {
  UpdateKind kind = UpdateKind::sgd;
  float step_size = 0;        ///< The learning rate; for Adam, over its first bias correction.
  float coupled_decay = 0;    ///< This much of the weight is added to its gradient.
  float weight_factor = 1;    ///< AdamW's decoupled decay.
  float momentum = 0;         ///< SGD only.
  float deviation_scale = 1;  ///< Adam only: 1 over the root of its second bias correction.
};

inline constexpr double kAdamBeta1 = 0.9;
inline constexpr double kAdamBeta2 = 0.999;
inline constexpr float kAdamEpsilon = 1e-8F;

LOCKSTEP_HOST_DEVICE void sgd_update(const UpdateRule& rule, float gradient, float& weight) {
  weight -= rule.step_size * (gradient + rule.coupled_decay * weight);
}

LOCKSTEP_HOST_DEVICE void sgd_momentum_update(const UpdateRule& rule, float gradient, float& weight, float& velocity) {
  velocity = rule.momentum * velocity + (gradient + rule.coupled_decay * weight);
  weight -= rule.step_size * velocity;
}

LOCKSTEP_HOST_DEVICE void adam_update(const UpdateRule& rule, float gradient, float& weight, float& mean,
                                      float& square) {
  gradient += rule.coupled_decay * weight;
  mean += static_cast<float>(1 - kAdamBeta1) * (gradient - mean);
  square = static_cast<float>(kAdamBeta2) * square + static_cast<float>(1 - kAdamBeta2) * gradient * gradient;
  const float deviation = std::sqrt(square) * rule.deviation_scale + kAdamEpsilon;
  weight = weight * rule.weight_factor - rule.step_size * (mean / deviation);
}

}  // namespace lockstep
