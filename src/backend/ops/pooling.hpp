#pragma once

#include <cstdint>

#include "backend/tensor.hpp"

namespace lockstep::op {

/// Each window's largest value, and then the fused activation. The first of equals wins, and NaN beats all.
struct MaxPool {
  ConstTensor input;
  Window window;
  Fused after;
  Tensor output;
  std::int32_t* winners;  ///< For each value of the output, its place in its window.
};

struct MaxPoolGradient {
  Window window;
  const std::int32_t* winners;
  ConstTensor output_gradient;
  Tensor input_gradient;
};

/// Each channel's mean over the whole image.
struct AveragePool {
  ConstTensor input;
  Matrix output;
};

struct AveragePoolGradient {
  ConstMatrix output_gradient;
  Tensor input_gradient;
};

}  // namespace lockstep::op
