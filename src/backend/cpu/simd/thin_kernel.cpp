// With a few rows, as in generation, the time goes into reading the weights. So these read them once, in memory's
// order.

#include <algorithm>
#include <cstdint>

#include "backend/cpu/simd/kernels.hpp"
#include "core/memory.hpp"
#include "core/range.hpp"

// Highway compiles the rest of this file once for each kind of vector.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/thin_kernel.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {
namespace {

constexpr std::size_t kLines = 4;  // Rows of the weights that are read side by side.

// The processor's own prefetching starts anew with each of these short rows.
template <class T>
HWY_INLINE void fetch_later_lines(const T* at, std::size_t stride) {
  const std::uintptr_t later = reinterpret_cast<std::uintptr_t>(at) + 2 * kLines * stride * sizeof(T);
  __builtin_prefetch(reinterpret_cast<const void*>(later), 0, 3);
}

/// Each line of a transposed right factor gives a column of the result.
template <std::size_t Rows, std::size_t Lines, class T>
HWY_INLINE void add_dot_products(const Matmul& matmul, const T* lines, std::size_t column) {
  Vector sums[Rows][Lines];
#pragma GCC unroll 16
  for (std::size_t i = 0; i < Rows * Lines; ++i) sums[i / Lines][i % Lines] = hn::Zero(Floats());
  const std::size_t stride = matmul.right.stride;
  const auto add = [&](std::size_t at, std::size_t count) HWY_ATTR {
#pragma GCC unroll 4
    for (std::size_t line = 0; line < Lines; ++line) {
      fetch_later_lines(lines + line * stride + at, stride);
      const Vector weights = load_first(lines + line * stride + at, count);
#pragma GCC unroll 4
      for (std::size_t row = 0; row < Rows; ++row) {
        const Vector inputs = load_first(matmul.left.data + row * matmul.left.stride + at, count);
        sums[row][line] = hn::MulAdd(inputs, weights, sums[row][line]);
      }
    }
  };
  std::size_t at = 0;
  for (; at + kWidth <= matmul.depth; at += kWidth) add(at, kWidth);
  if (at < matmul.depth) add(at, matmul.depth - at);
#pragma GCC unroll 16
  for (std::size_t i = 0; i < Rows * Lines; ++i)
    matmul.result_row(i / Lines)[column + i % Lines] +=
        hn::GetLane(hn::SumOfLanes(Floats(), sums[i / Lines][i % Lines]));
}

/// Each line of a plain right factor adds to all of the result.
template <std::size_t Rows, std::size_t Lines, class T>
HWY_INLINE void add_scaled_lines(const Matmul& matmul, const T* lines, std::size_t first) {
  const std::size_t stride = matmul.right.stride;
  Vector scales[Rows][Lines];
#pragma GCC unroll 16
  for (std::size_t i = 0; i < Rows * Lines; ++i)
    scales[i / Lines][i % Lines] = hn::Set(Floats(), *matmul.left.at(i / Lines, first + i % Lines));
  const auto add = [&](std::size_t at, std::size_t count) HWY_ATTR {
    Vector weights[Lines];
#pragma GCC unroll 4
    for (std::size_t line = 0; line < Lines; ++line) {
      fetch_later_lines(lines + line * stride + at, stride);
      weights[line] = load_first(lines + line * stride + at, count);
    }
#pragma GCC unroll 4
    for (std::size_t row = 0; row < Rows; ++row) {
      Vector sum = load_first(matmul.result_row(row) + at, count);
#pragma GCC unroll 4
      for (std::size_t line = 0; line < Lines; ++line) sum = hn::MulAdd(scales[row][line], weights[line], sum);
      store_first(sum, matmul.result_row(row) + at, count);
    }
  };
  std::size_t at = 0;
  for (; at + kWidth <= matmul.columns; at += kWidth) add(at, kWidth);
  if (at < matmul.columns) add(at, matmul.columns - at);
}

template <std::size_t Rows, std::size_t Lines, class T>
HWY_INLINE void add_lines(const Matmul& matmul, const T* right, std::size_t first) {
  const T* const lines = right + first * matmul.right.stride;
  matmul.right.transposed ? add_dot_products<Rows, Lines>(matmul, lines, first)
                          : add_scaled_lines<Rows, Lines>(matmul, lines, first);
}

template <std::size_t Rows = kMaxThinRows>
void multiply_thin(const Matmul& given) {
  if constexpr (Rows > 1) {
    if (given.rows < Rows) return multiply_thin<Rows - 1>(given);
  }
  const Matmul matmul = given;  // A copy, which no store can change.
  for (std::size_t row = 0; !matmul.accumulate && row < Rows; ++row)
    std::fill_n(matmul.result_row(row), matmul.columns, 0.0F);
  const std::size_t lines = matmul.right.transposed ? matmul.columns : matmul.depth;
  with_stored_type(matmul.right.data, matmul.right_storage, [&](const auto* right) HWY_ATTR {
    std::size_t line = 0;
    for (; line + kLines <= lines; line += kLines) add_lines<Rows, kLines>(matmul, right, line);
    for (; line < lines; ++line) add_lines<Rows, 1>(matmul, right, line);
  });
}

void offer(SimdKernels& kernels) { kernels.multiply_thin = multiply_thin<>; }

}  // namespace
}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep {

HWY_EXPORT(offer);

void choose_thin_kernel(SimdKernels& kernels) { HWY_DYNAMIC_DISPATCH(offer)(kernels); }

}  // namespace lockstep
#endif
