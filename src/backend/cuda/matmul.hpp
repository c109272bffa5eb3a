#pragma once

#include "backend/cuda/context.hpp"

namespace lockstep {

struct MatmulFactor {
  ConstMatrix matrix;
  bool transposed = false;
  bool is_weights = false;  ///< The context may keep a copy of weights in bf16.
};

/// result = left * right + bias, and then the activation. Where sizes do not match, the smaller is padded with zeros.
struct GpuMatmul {
  MatmulFactor left;
  MatmulFactor right;
  Matrix result;
  Write write = Write::replace;
  const float* bias = nullptr;
  Fused after = Fused::nothing;
  Matrix gelu;              ///< Null, or where the result's tanh GELU goes as well.
  ConstMatrix before_gelu;  ///< Null, or the input of a tanh GELU, back through which the result is taken.
};

/// Rounds and pads the factors as the precision and the tensor cores want them, and uses the epilogues that it may.
void multiply(CudaContext& context, const GpuMatmul& matmul);

/// Just as it is given, and with no epilogue.
void multiply(CudaContext& context, const LtShape& shape, const LtOperands& operands);

}  // namespace lockstep
