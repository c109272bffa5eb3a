#pragma once

#include "backend/tensor.hpp"
#include "kernels/dropout.hpp"
#include "lockstep/activation.hpp"

namespace lockstep::op {

// These may work in place, except for Transpose.

struct Activate {
  Activation kind;
  ConstMatrix input;
  Matrix output;
};

struct ActivationGradient {
  Activation kind;
  ConstMatrix input;
  ConstMatrix output;
  ConstMatrix output_gradient;
  Matrix input_gradient;
  bool ends_output_gradient = false;  ///< Nothing reads that later, so the call that makes it need not store it.
};

/// The same call on the output's gradient gives the input's.
struct Dropout {
  DropoutMask mask;
  ConstMatrix input;
  Matrix output;
};

/// output = left + right, and then the fused activation. If `right.data` is null, that copies.
struct Add {
  ConstMatrix left;
  ConstMatrix right;
  Fused after;
  Matrix output;
};

struct Multiply {
  ConstMatrix left;
  ConstMatrix right;
  Matrix output;
};

/// output = silu(gate) * values
struct SwiGlu {
  ConstMatrix gate;
  ConstMatrix values;
  Matrix output;
};

struct SwiGluGradients {
  ConstMatrix gate;
  ConstMatrix values;
  ConstMatrix output_gradient;
  Matrix gate_gradient;  ///< Null if it is not wanted, like the values'.
  Matrix values_gradient;
};

struct Scale {
  float factor;
  Matrix values;
};

/// Multiplies each row of `values` by its factor.
struct ScaleRows {
  const float* factors;
  Matrix values;
};

/// Each row of `input` is a matrix with `inner` columns, and becomes its transpose.
struct Transpose {
  ConstMatrix input;
  std::size_t inner;
  Matrix output;
};

}  // namespace lockstep::op
