#pragma once

#include <Eigen/Core>

#include "kernels/pack.hpp"
#include "stand_in/memory.hpp"

namespace stand_in {

using Floats = Eigen::MatrixXf;

/// An operand of a library, in device memory. The steps count values.
struct DeviceMatrix {
  const void* data;
  lockstep::Storage storage;
  std::size_t rows, columns;
  std::size_t row_step, column_step;

  DeviceMatrix transposed() const { return {data, storage, columns, rows, column_step, row_step}; }

  DeviceMatrix moved_by(std::size_t values) const {
    return {
        static_cast<const std::byte*>(data) + bytes_of(storage, values), storage, rows, columns, row_step, column_step};
  }

  std::size_t bytes() const { return bytes_of(storage, (rows - 1) * row_step + (columns - 1) * column_step + 1); }

  /// TF32 keeps 10 bits of the fraction. Cutting off the rest is the worst that a tensor core may do.
  Floats read(bool as_tf32 = false) const {
    const std::uint32_t kept = as_tf32 ? 0xffffe000 : 0xffffffff;
    return Floats::NullaryExpr(Eigen::Index(rows), Eigen::Index(columns), [&](std::size_t row, std::size_t column) {
      const float value = lockstep::In{data, storage}[row * row_step + column * column_step];
      return lockstep::float_of_bits(lockstep::bits_of_float(value) & kept);
    });
  }

  void write(const Floats& values) const {
    for (std::size_t column = 0; column < columns; ++column) {
      for (std::size_t row = 0; row < rows; ++row) {
        lockstep::Out{const_cast<void*>(data), storage}.set(row * row_step + column * column_step,
                                                            values(Eigen::Index(row), Eigen::Index(column)));
      }
    }
  }
};

}  // namespace stand_in
