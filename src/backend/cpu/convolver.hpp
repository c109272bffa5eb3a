#pragma once

#include <memory>

#include "backend/cpu/matmul.hpp"
#include "backend/ops/convolution.hpp"

namespace lockstep {

/// An engine for convolutions. It computes on the caller's thread, and serves one thread at a time.
/// No call is without rows. Each replaces its results, and leaves a fused activation to the caller.
class Convolver {
 public:
  virtual ~Convolver() = default;

  virtual void compute(const op::Convolve& call) = 0;
  virtual void compute(const op::ConvolutionParameterGradients& call) = 0;
  virtual void compute(const op::ConvolutionInputGradient& call) = 0;
};

/// `engine` is of the same thread, and outlives the result.
using ConvolverFactory = std::unique_ptr<Convolver> (*)(MatmulEngine& engine);

/// It copies each window into a row of a matrix, and multiplies.
std::unique_ptr<Convolver> make_plain_convolver(MatmulEngine& engine);

/// It rounds what it reads to `factors`. Null in a build without oneDNN.
std::unique_ptr<Convolver> make_onednn_convolver(Storage factors);

/// Our own, for the 3x3 convolutions that `suits_winograd`: those of stride 1, with channels in whole vectors.
std::unique_ptr<Convolver> make_winograd_convolver();
bool suits_winograd(Window window, std::size_t inputs, std::size_t outputs);

/// These pick among them by a fixed rule. The second uses bf16 where that is faster, and needs `cpu_has_bf16`.
std::unique_ptr<Convolver> make_fastest_convolver(MatmulEngine& engine);
std::unique_ptr<Convolver> make_fastest_bf16_convolver(MatmulEngine& engine);

}  // namespace lockstep
