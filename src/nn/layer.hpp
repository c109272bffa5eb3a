#pragma once

#include <cstdint>
#include <span>

#include "backend/backend.hpp"
#include "kernels/random.hpp"

namespace lockstep {

class SparseGradient;
struct SparseRows;

/// What one forward and backward pass over some rows has in common. Its pointers are the flat buffers' starts.
struct Pass {
  Backend& backend;
  const float* weights = nullptr;
  float* gradients = nullptr;  ///< Null in evaluation.
  std::uint64_t seed = 0;
  std::uint64_t step = 0;
  std::uint64_t first_row = 0;                ///< Where the rows start in the global batch.
  SparseGradient* sparse_gradient = nullptr;  ///< Where a sparse first layer leaves its weights' gradient.
  const SparseRows* sparse_input = nullptr;  ///< The workspace sets it. The first layer's `input` is then only a shape.

  bool training() const { return gradients != nullptr; }
};

/// One layer's maths. It keeps nothing between calls, so that passes may run side by side or be repeated.
class Layer {
 public:
  virtual ~Layer() = default;

  /// Writes this layer's starting weights into the flat buffer, on the host.
  virtual void initialize(RandomKey /*key*/, std::span<float> /*weights*/) const {}

  virtual void forward(const Pass& pass, ConstMatrix input, Matrix output) const = 0;

  /// Writes the gradients of this layer's parameters, summed over the rows, and of its input. A layer with
  /// parameters may find `input_gradient.data` null: nothing before it learns.
  virtual void backward(const Pass& pass, ConstMatrix input, ConstMatrix output, ConstMatrix output_gradient,
                        Matrix input_gradient) const = 0;
};

}  // namespace lockstep
