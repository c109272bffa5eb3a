#pragma once

// A dense layer's three matmuls, in cuBLASLt's terms. It is column-major, so it sees each of our row-major matrices
// as the transpose, and computing D = op(A) op(B) there gives our result with no copy.

#include <compare>
#include <cstddef>

#include "backend/tensor.hpp"

namespace lockstep {

/// Column-major with no gaps: the leading dimension is `rows`.
struct ColumnLayout {
  std::size_t rows = 0;
  std::size_t columns = 0;
  bool transposed = false;

  std::size_t size() const { return rows * columns; }
  auto operator<=>(const ColumnLayout&) const = default;
};

struct Operand {
  const void* data = nullptr;
  ColumnLayout layout;
};

struct LtMatmul {
  Operand a;
  Operand b;
  Matrix d;
  const float* bias = nullptr;  ///< One for each of D's rows, which are our columns.
  bool bf16 = false;            ///< The type of A and B. The sums, the bias and D are fp32.

  std::size_t depth() const { return a.layout.transposed ? a.layout.rows : a.layout.columns; }
};

inline Operand as_stored(ConstMatrix matrix) { return {matrix.data, {matrix.columns, matrix.rows, false}}; }
inline Operand transposed(ConstMatrix matrix) { return {matrix.data, {matrix.columns, matrix.rows, true}}; }

inline LtMatmul forward_matmul(ConstMatrix input, ConstMatrix weight, const float* bias, Matrix output) {
  return {transposed(weight), as_stored(input), output, bias};
}

inline LtMatmul weight_gradient_matmul(ConstMatrix input, ConstMatrix output_gradient, Matrix weight_gradient) {
  return {as_stored(input), transposed(output_gradient), weight_gradient};
}

inline LtMatmul input_gradient_matmul(ConstMatrix weight, ConstMatrix output_gradient, Matrix input_gradient) {
  return {as_stored(weight), as_stored(output_gradient), input_gradient};
}

}  // namespace lockstep
