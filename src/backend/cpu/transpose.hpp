#pragma once

#include <Eigen/Core>
#include <cstddef>

namespace lockstep {

/// target [columns x rows] = the transpose of source [rows x columns]. The strides are from row to row, in floats.
[[gnu::flatten]] inline void transpose(const float* source, std::size_t source_stride, std::size_t rows,
                                       std::size_t columns, float* target, std::size_t target_stride) {
  constexpr std::size_t kSide = 8;  // Eigen turns such a square in registers.
  using Line = Eigen::Matrix<float, kSide, 1>;
  const std::size_t whole_rows = rows / kSide * kSide;
  const std::size_t whole_columns = columns / kSide * kSide;
  for (std::size_t row = 0; row < whole_rows; row += kSide) {
    for (std::size_t column = 0; column < whole_columns; column += kSide) {
      Eigen::Matrix<float, kSide, kSide> square;
#pragma GCC unroll 8
      for (int i = 0; i < int{kSide}; ++i) square.col(i) = Line::Map(source + (row + i) * source_stride + column);
      square.transposeInPlace();
#pragma GCC unroll 8
      for (int i = 0; i < int{kSide}; ++i) Line::Map(target + (column + i) * target_stride + row) = square.col(i);
    }
  }
  for (std::size_t column = whole_rows == rows ? whole_columns : 0; column < columns; ++column) {
    for (std::size_t row = column < whole_columns ? whole_rows : 0; row < rows; ++row)
      target[column * target_stride + row] = source[row * source_stride + column];
  }
}

}  // namespace lockstep
