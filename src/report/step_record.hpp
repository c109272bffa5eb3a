#pragma once

#include <cstdint>

#include "kernels/gradient_scaling.hpp"

namespace lockstep {

/// One finished step, over all ranks.
struct StepRecord {
  std::uint64_t steps_done = 0;  ///< This one included.
  std::uint64_t epoch = 0;       ///< From 0.
  bool ends_epoch = false;
  std::uint64_t samples = 0;
  double loss_sum = 0;
  double gradient_norm = 0;  ///< Before clipping.
  double learning_rate = 0;
  Votes votes;
  std::uint64_t tokens = 0;  ///< That a language model has read.
};

}  // namespace lockstep
