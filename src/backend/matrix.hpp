#pragma once

#include <cstddef>
#include <span>

namespace lockstep {

/// A row-major view with no gaps between rows. A row is a sample.
template <class T>
struct MatrixView {
  T* data = nullptr;
  std::size_t rows = 0;
  std::size_t columns = 0;

  std::size_t size() const { return rows * columns; }
  std::span<T> values() const { return {data, size()}; }
  T* row(std::size_t index) const { return data + index * columns; }
  // NOLINTNEXTLINE(google-explicit-constructor): adding const is implicit, as with std::span.
  operator MatrixView<const T>() const { return {data, rows, columns}; }
};

using Matrix = MatrixView<float>;
using ConstMatrix = MatrixView<const float>;

}  // namespace lockstep
