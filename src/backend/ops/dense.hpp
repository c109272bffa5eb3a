#pragma once

#include "backend/tensor.hpp"

namespace lockstep::op {

/// The weights [outputs x inputs] and the bias, or their gradients. The bias may be null. Without one, the
/// outputs may be padded with zeros to `Preferences::logit_multiple`. Weights in 16 bits are widened as they are read.
template <class T>
struct DenseView {
  MatrixView<T> weight;
  T* bias = nullptr;
  bool is_transposed = false;  ///< The weights are [inputs x outputs], as GPT-2 has them.
};

/// output = input * weight^T + bias, and then the fused activation.
struct Dense {
  ConstMatrix input;
  DenseView<const float> layer;
  Fused after;
  Matrix output;
  Write write = Write::replace;  ///< `add` needs a layer without a bias or an activation.
};

/// Sums over the rows.
struct DenseParameterGradients {
  ConstMatrix input;
  ConstMatrix output_gradient;
  DenseView<float> gradients;
  Write write = Write::replace;
};

/// If a ReLU made `input`, the result is the gradient before that ReLU: zero wherever `input` is.
struct DenseInputGradient {
  ConstMatrix input;
  Fused before;
  DenseView<const float> layer;
  ConstMatrix output_gradient;
  Matrix input_gradient;
  Write write = Write::replace;
};

/// Adds `bias` to each row.
struct AddBias {
  const float* bias;
  Matrix values;
};

struct SumColumns {
  ConstMatrix values;
  float* sums;
  Write write = Write::replace;
};

/// For each sample, output = left * right. Each is a matrix with a row for each token. At most one is transposed.
struct BatchMatmul {
  ConstTensor left;
  bool transposes_left;
  ConstTensor right;
  bool transposes_right;
  Tensor output;

  std::size_t depth() const { return transposes_left ? left.shape.pixels() : left.shape.channels; }
};

}  // namespace lockstep::op
