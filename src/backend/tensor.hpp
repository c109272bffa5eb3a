#pragma once

#include <cstddef>
#include <span>

#include "core/range.hpp"
#include "core/shape.hpp"
#include "kernels/storage.hpp"

namespace lockstep {

/// `values + count`, whatever their storage.
template <class T>
T* advanced(T* values, std::size_t count, Storage storage) {
  using Byte = std::conditional_t<std::is_const_v<T>, const std::byte, std::byte>;
  return storage == Storage::fp32 ? values + count
                                  : reinterpret_cast<T*>(reinterpret_cast<Byte*>(values) + bytes_of(storage, count));
}

/// A row-major view with no gaps between rows. A row is a sample.
template <class T>
struct MatrixView {
  T* data = nullptr;
  std::size_t rows = 0;
  std::size_t columns = 0;
  Storage storage = Storage::fp32;  ///< See `Preferences`. `values` and `row` are only for fp32.

  std::size_t size() const { return rows * columns; }
  std::span<T> values() const { return {data, size()}; }
  T* row(std::size_t index) const { return data + index * columns; }
  MatrixView part(Range run) const {
    return {advanced(data, run.begin * columns, storage), run.size(), columns, storage};
  }
  // NOLINTNEXTLINE(google-explicit-constructor): adding const is implicit, as with std::span.
  operator MatrixView<const T>() const { return {data, rows, columns, storage}; }
};

/// A view of samples of any shape. Seen as a matrix, each sample is one row, in memory order.
template <class T>
struct TensorView : MatrixView<T> {
  TensorView() = default;
  TensorView(T* values, std::size_t samples, Shape of_one, Storage stored = Storage::fp32)
      : MatrixView<T>{values, samples, of_one.size(), stored}, shape(of_one) {}

  /// With a row for each token, or pixel.
  MatrixView<T> tokens() const { return {this->data, this->rows * shape.pixels(), shape.channels, this->storage}; }

  TensorView part(Range samples) const {
    return {MatrixView<T>::part(samples).data, samples.size(), shape, this->storage};
  }
  // NOLINTNEXTLINE(google-explicit-constructor): adding const is implicit, as with std::span.
  operator TensorView<const T>() const { return {this->data, this->rows, shape, this->storage}; }

  Shape shape;
};

/// Whether a result replaces the values in its target or is added to them, as the gradients of micro-batches are.
enum class Write { replace, add };

/// Whether a ReLU is computed along with an operation.
enum class Fused { nothing, relu };

/// The square of an image that one pixel of a result is made from.
struct Window {
  std::size_t size = 1;
  std::size_t stride = 1;
  std::size_t padding = 0;

  /// How many fit along a side; 0 if none does.
  std::size_t count_along(std::size_t side) const {
    return side + 2 * padding < size ? 0 : (side + 2 * padding - size) / stride + 1;
  }

  /// Calls `visit(place in the window, pixel of the image)` for the window of one pixel of the result, but not for
  /// padding.
  template <class Visit>
  void for_each_pixel(Shape image, std::size_t row, std::size_t column, const Visit& visit) const {
    for (std::size_t down = 0; down < size; ++down) {
      const std::size_t y = row * stride + down - padding;  // It wraps round in the padding, as x does.
      if (y >= image.height) continue;
      for (std::size_t across = 0; across < size; ++across) {
        if (const std::size_t x = column * stride + across - padding; x < image.width)
          visit(down * size + across, y * image.width + x);
      }
    }
  }

  auto operator<=>(const Window&) const = default;
};

using Tensor = TensorView<float>;
using ConstTensor = TensorView<const float>;
using Matrix = MatrixView<float>;
using ConstMatrix = MatrixView<const float>;

}  // namespace lockstep
