#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "lockstep/choices.hpp"
#include "lockstep/defaulted.hpp"

namespace lockstep {

struct OptimizerOptions {
  OptimizerKind kind = OptimizerKind::adamw;
  Defaulted<double> learning_rate = Defaulted<double>::to(1e-3);
  double momentum = 0;
  std::optional<double> weight_decay;  ///< By default 0.01 for AdamW, and otherwise 0.
  std::optional<double> clip_norm;     ///< 0 for no clipping.
  ScheduleKind schedule = ScheduleKind::constant;
  std::uint64_t warmup_steps = 0;
  double l1 = 0;  ///< For FTRL, like `l2`.
  double l2 = 0;
  std::array<double, 2> betas{0.9, 0.999};  ///< For Adam and AdamW, like `epsilon`.
  double epsilon = 1e-8;
  bool nesterov = false;
  double min_learning_rate = 0;  ///< Where a schedule ends.
  Decay decay = Decay::all;      ///< The tensors that weight decay touches.
};

}  // namespace lockstep
