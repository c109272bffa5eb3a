#include "backend/cpu/tile_kernel.hpp"

#include <algorithm>
#include <cstdint>

// Highway compiles this file once for each kind of vector. Those of no fixed size cannot be kept in arrays.
#ifndef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS (HWY_SSE4 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#endif
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/tile_kernel.cpp"
#include <hwy/foreach_target.h>
// This order is Highway's.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;

constexpr std::size_t kLanes = hn::MaxLanes(Floats());
constexpr std::size_t kMaxVectors = kLanes == 16 ? 4 : 2;  // The sums fill three quarters of the registers.

void store_elements(const TileMatmul& tile, const float* sums) {
  for (std::size_t row = 0; row < tile.rows; ++row) {
    float* const result = tile.result + row * tile.result_row_stride;
    for (std::size_t column = 0; column < tile.columns; ++column)
      result[column] = sums[row * kMaxTileColumns + column] + (tile.accumulate ? result[column] : 0);
  }
}

template <std::size_t Rows, std::size_t Vectors>
HWY_INLINE void store(const TileMatmul& tile, const Vector (&sums)[Rows][Vectors]) {
  const auto for_each_sum = [&](float* target, std::size_t row_stride, auto put) HWY_ATTR {
#pragma GCC unroll 24
    for (std::size_t i = 0; i < Rows * Vectors; ++i) {
      put(sums[i / Vectors][i % Vectors], target + i / Vectors * row_stride + i % Vectors * kLanes);
    }
  };
  const auto overwrite = [](Vector sum, float* at) HWY_ATTR { hn::StoreU(sum, Floats(), at); };
  const std::uintptr_t offsets = reinterpret_cast<std::uintptr_t>(tile.result) | tile.result_row_stride * sizeof(float);
  if (tile.rows != Rows || tile.columns != Vectors * kLanes) {
    HWY_ALIGN float spilled[Rows * kMaxTileColumns];
    for_each_sum(spilled, kMaxTileColumns, overwrite);
    store_elements(tile, spilled);
  } else if (tile.accumulate) {
    for_each_sum(tile.result, tile.result_row_stride, [](Vector sum, float* at) HWY_ATTR {
      hn::StoreU(hn::Add(sum, hn::LoadU(Floats(), at)), Floats(), at);
    });
  } else if (tile.bypass_cache && offsets % sizeof(Vector) == 0) {
    for_each_sum(tile.result, tile.result_row_stride,
                 [](Vector sum, float* at) HWY_ATTR { hn::Stream(sum, Floats(), at); });
  } else {
    for_each_sum(tile.result, tile.result_row_stride, overwrite);
  }
}

template <std::size_t Rows, std::size_t Vectors>
HWY_NOINLINE void multiply_in_registers(const TileMatmul& tile) {
  Vector sums[Rows][Vectors];
  std::size_t row_starts[Rows];
#pragma GCC unroll 24
  for (std::size_t i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = hn::Zero(Floats());
  for (std::size_t row = 0; row < Rows; ++row) row_starts[row] = std::min(row, tile.rows - 1) * tile.left_row_stride;

  const float* left = tile.left;
  const float* right = tile.right;
  auto upcoming = reinterpret_cast<std::uintptr_t>(tile.upcoming);
  for (std::size_t step = tile.depth; step > 0; --step) {
    __builtin_prefetch(reinterpret_cast<const void*>(upcoming), 0, 2);
    Vector factors[Vectors];
#pragma GCC unroll 4
    for (std::size_t i = 0; i < Vectors; ++i) factors[i] = hn::LoadU(Floats(), right + i * kLanes);
#pragma GCC unroll 6
    for (std::size_t row = 0; row < Rows; ++row) {
      const Vector scale = hn::Set(Floats(), left[row_starts[row]]);
#pragma GCC unroll 4
      for (std::size_t i = 0; i < Vectors; ++i) sums[row][i] = hn::MulAdd(scale, factors[i], sums[row][i]);
    }
    left += tile.left_depth_stride;
    right += tile.right_depth_stride;
    upcoming += tile.upcoming_stride * sizeof(float);
  }
  store(tile, sums);
}

template <std::size_t Vectors = kMaxVectors>
void multiply(const TileMatmul& tile) {
  if constexpr (Vectors > 1) {
    if (tile.columns <= (Vectors - 1) * kLanes) return multiply<Vectors - 1>(tile);
  }
  if (tile.rows > 4) return multiply_in_registers<kTileRows, Vectors>(tile);
  if (tile.rows > 2) return multiply_in_registers<4, Vectors>(tile);
  multiply_in_registers<2, Vectors>(tile);
}

}  // namespace

void describe_kernel(TileKernel* kernel) { *kernel = {kLanes, kMaxVectors * kLanes, multiply<>, hwy::FlushStream}; }

}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep {

HWY_EXPORT(describe_kernel);

TileKernel best_tile_kernel() {
  TileKernel kernel{};
  HWY_DYNAMIC_DISPATCH(describe_kernel)(&kernel);
  return kernel;
}

}  // namespace lockstep
#endif
