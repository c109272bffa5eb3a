#pragma once

#include "backend/tensor.hpp"

namespace lockstep::op {

/// The weights [outputs x inputs x size x size], in PyTorch's order, and the bias, which may be null; or their
/// gradients.
template <class T>
struct FilterView {
  T* weight = nullptr;
  T* bias = nullptr;
};

/// As torch.nn.Conv2d, and then the fused activation.
struct Convolve {
  ConstTensor input;
  Window window;
  FilterView<const float> filters;
  Fused after;
  Tensor output;
};

struct ConvolutionParameterGradients {
  ConstTensor input;
  Window window;
  ConstTensor output_gradient;
  FilterView<float> gradients;
  Write write = Write::replace;
};

struct ConvolutionInputGradient {
  Window window;
  const float* weight;
  ConstTensor output_gradient;
  Tensor input_gradient;
};

}  // namespace lockstep::op
