#include <algorithm>

#include "backend/cpu/simd/kernels.hpp"
#include "core/memory.hpp"
#include "core/range.hpp"

// Highway compiles the rest of this file once for each kind of vector.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/pack_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {
namespace {

// Taking the even and then the odd elements, once for each bit of an index, turns a square over.
HWY_INLINE void transpose_square([[maybe_unused]] Vector (&rows)[kWidth]) {
#if HWY_TARGET != HWY_SCALAR
#pragma GCC unroll 4
  for (std::size_t bit = 1; bit < kWidth; bit *= 2) {
    Vector next[kWidth];
#pragma GCC unroll 8
    for (std::size_t i = 0; i < kWidth / 2; ++i) {
      next[i] = hn::ConcatEven(Floats(), rows[2 * i + 1], rows[2 * i]);
      next[i + kWidth / 2] = hn::ConcatOdd(Floats(), rows[2 * i + 1], rows[2 * i]);
    }
#pragma GCC unroll 16
    for (std::size_t i = 0; i < kWidth; ++i) rows[i] = next[i];
  }
#endif
}

/// Reads `rows` by `columns`, and writes that many columns as rows of `length` floats.
template <class T>
HWY_INLINE void transpose_part(const T* source, std::size_t source_stride, std::size_t rows, std::size_t columns,
                               float* target, std::size_t stride, std::size_t length) {
  Vector square[kWidth];
#pragma GCC unroll 16
  for (std::size_t i = 0; i < kWidth; ++i)
    square[i] = i < rows ? load_first(source + i * source_stride, columns) : hn::Zero(Floats());
  transpose_square(square);
#pragma GCC unroll 16
  for (std::size_t i = 0; i < kWidth; ++i) {
    if (i < columns) store_first(square[i], target + i * stride, length);
  }
}

template <bool Pads>
void transpose(Strided source, float* target, std::size_t stride) {
  with_stored_type(source.data, source.storage, [&](const auto* data) HWY_ATTR {
    for (std::size_t row = 0; row < source.rows; row += kWidth) {
      const std::size_t rows = source.rows - row;
      for (std::size_t column = 0; column < source.columns; column += kWidth) {
        const std::size_t columns = source.columns - column;
        const auto* const from = data + row * source.stride + column;
        float* const to = target + column * stride + row;
        if (rows >= kWidth && columns >= kWidth) {
          transpose_part(from, source.stride, kWidth, kWidth, to, stride, kWidth);
        } else {
          transpose_part(from, source.stride, rows, columns, to, stride, Pads ? kWidth : rows);
        }
      }
    }
  });
}

void pack(Strided source, float* target, std::size_t stride) {
  const std::size_t whole = source.columns / kWidth * kWidth;
  with_stored_type(source.data, source.storage, [=](const auto* from) HWY_ATTR {
    float* to = target;
    for (std::size_t row = 0; row < source.rows; ++row, from += source.stride, to += stride) {
      for (std::size_t column = 0; column < whole; column += kWidth) store(load(from + column), to + column);
      if (whole < source.columns) store(load_first(from + whole, source.columns - whole), to + whole);
    }
  });
}

void offer(SimdKernels& kernels) {
  kernels.pack = pack;
  kernels.pack_transposed = transpose<true>;
  kernels.transpose = transpose<false>;
}

}  // namespace
}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep {

HWY_EXPORT(offer);

void choose_pack_kernels(SimdKernels& kernels) { HWY_DYNAMIC_DISPATCH(offer)(kernels); }

}  // namespace lockstep
#endif
