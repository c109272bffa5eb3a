#include <hwy/cache_control.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "backend/cpu/simd/kernels.hpp"
#include "core/memory.hpp"
#include "core/range.hpp"

// Highway compiles the rest of this file once for each kind of vector.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/block_kernel.cpp"
#include <hwy/foreach_target.h>
#include <limits>

#include "backend/cpu/simd/vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {
namespace {

constexpr std::size_t kTileVectors = kWidth == 16 ? 4 : 2;  // The sums fill three quarters of the registers.
constexpr std::size_t kPanelColumns = kTileVectors * kWidth;
constexpr std::size_t kRunSteps = kCacheLineFloats;  // A tile's depth is cut into runs of this many steps.

/// What a tile fetches into the second-level cache: one line at each step, down the rows of a matrix. After each run of
/// steps it starts anew, `advance` bytes further. The addresses need not be valid.
struct Prefetch {
  std::uintptr_t start = 0;
  std::size_t stride = 0;
  std::size_t advance = 0;
};

/// Shares out the fetching of a matrix among a block's last tiles, so that it is still in the cache for the next block.
class PrefetchPlan {
 public:
  PrefetchPlan(const Strided& matrix, std::size_t tiles, std::size_t runs)
      : start_(reinterpret_cast<std::uintptr_t>(matrix.data)), stride_(bytes_of(matrix.storage, matrix.stride)) {
    if (matrix.rows == 0 || tiles == 0) return;
    const std::size_t row_bytes = bytes_of(matrix.storage, matrix.columns);
    const std::size_t bands = ceil_div(matrix.rows, kRunSteps);
    // Half a line for each run is as much as memory gives without a wait.
    tiles_a_band_ = std::clamp<std::size_t>(tiles / bands, 1, ceil_div(2 * row_bytes, runs * kCacheLineBytes));
    advance_ = ceil_div(row_bytes, tiles_a_band_ * runs);
    bytes_a_tile_ = advance_ * runs;
    idle_tiles_ = tiles - std::min(tiles, bands * tiles_a_band_);
  }

  /// For the next tile. One that has nothing to fetch is given `cached`.
  Prefetch next(const void* cached) {
    if (idle_tiles_ > 0) {
      --idle_tiles_;
      return {reinterpret_cast<std::uintptr_t>(cached)};
    }
    const Prefetch own{start_ + tile_in_band_ * bytes_a_tile_, stride_, advance_};
    if (++tile_in_band_ == tiles_a_band_) {
      tile_in_band_ = 0;
      start_ += kRunSteps * stride_;
    }
    return own;
  }

 private:
  std::uintptr_t start_;
  std::size_t stride_;
  std::size_t advance_ = 0;
  std::size_t bytes_a_tile_ = 0;
  std::size_t tiles_a_band_ = 1;
  std::size_t tile_in_band_ = 0;
  std::size_t idle_tiles_ = std::numeric_limits<std::size_t>::max();
};

HWY_INLINE void fetch(std::uintptr_t address) { __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2); }

/// The place in a block that is being computed.
struct Tile {
  const MatmulBlock& block;
  std::size_t row = 0;
  std::size_t column = 0;
  const float* right = nullptr;
  bool fetches_result = false;
  Prefetch prefetch;
  std::size_t next_left = 0;  ///< The bytes from its rows of the left factor to those that it fetches.
};

// Unlike a maximum, this lets NaN through.
HWY_INLINE Vector where_active(Vector test, Vector values) {
  return hn::IfThenZeroElse(hn::Le(test, hn::Zero(Floats())), values);
}

/// `last` is the number of columns in each row's last vector.
template <std::size_t Rows, std::size_t Vectors>
HWY_INLINE void finish(const Tile& tile, Vector (&sums)[Rows][Vectors], std::size_t last) {
  const MatmulBlock& block = tile.block;
  const Epilogue& epilogue = block.epilogue;
  const std::size_t stride = block.result_stride;
  const std::size_t start = tile.row * stride + tile.column;
  const auto for_each_sum = [&](auto* matrix, std::size_t row_stride, auto visit) HWY_ATTR {
#pragma GCC unroll 6
    for (std::size_t row = 0; row < Rows; ++row, matrix += row_stride) {
#pragma GCC unroll 4
      for (std::size_t i = 0; i < Vectors; ++i)
        visit(sums[row][i], matrix + i * kWidth, i + 1 < Vectors ? kWidth : last);
    }
  };
  const auto add = [](Vector& sum, const float* at, std::size_t count)
                       HWY_ATTR { sum = hn::Add(sum, load_first(at, count)); };
  float* const result = block.result + start;
  if (epilogue.bias != nullptr) for_each_sum(epilogue.bias + tile.column, 0, add);
  if (block.accumulate) for_each_sum(result, stride, add);
  if (epilogue.applies_relu)
    for_each_sum(result, 0, [](Vector& sum, float*, std::size_t) HWY_ATTR { sum = where_active(sum, sum); });
  if (epilogue.relu_output != nullptr) {
    for_each_sum(epilogue.relu_output + start, stride, [](Vector& sum, const float* at, std::size_t count) HWY_ATTR {
      sum = where_active(load_first(at, count), sum);
    });
  }
  const std::uintptr_t offsets = reinterpret_cast<std::uintptr_t>(result) | stride * sizeof(float);
  if (block.bypasses_cache && last == kWidth && offsets % sizeof(Vector) == 0) {
    for_each_sum(result, stride, [](Vector& sum, float* at, std::size_t) HWY_ATTR { hn::Stream(sum, Floats(), at); });
  } else {
    for_each_sum(result, stride,
                 [](Vector& sum, float* at, std::size_t count) HWY_ATTR { store_first(sum, at, count); });
  }
}

/// What `finish` will read or write has all of the tile's arithmetic in which to arrive.
template <std::size_t Rows, std::size_t Vectors>
HWY_INLINE void fetch_result(const Tile& tile) {
  const MatmulBlock& block = tile.block;
  const auto fetch_tile = [&](const float* matrix) HWY_ATTR {
    matrix += tile.row * block.result_stride + tile.column;
    for (std::size_t row = 0; row < Rows; ++row, matrix += block.result_stride) {
      for (std::size_t at = 0; at < Vectors * kWidth; at += kCacheLineFloats) __builtin_prefetch(matrix + at, 0, 2);
    }
  };
  if (!block.bypasses_cache) fetch_tile(block.result);
  if (block.epilogue.relu_output != nullptr) fetch_tile(block.epilogue.relu_output);
}

template <std::size_t Rows, std::size_t Vectors, bool IsLeftTransposed>
HWY_NOINLINE HWY_FLATTEN void multiply_tile(Tile& tile) {
  const MatmulBlock& block = tile.block;
  Vector sums[Rows][Vectors];
#pragma GCC unroll 14
  for (std::size_t i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = hn::Zero(Floats());
  if (tile.fetches_result) fetch_result<Rows, Vectors>(tile);

  const std::size_t row_step = IsLeftTransposed ? 1 : block.left.stride;
  const std::size_t depth_step = IsLeftTransposed ? block.left.stride : 1;
  const std::size_t right_step = block.right_stride;
  const float* left = block.left.data + tile.row * row_step;
  const float* right = tile.right;
  const auto take_step = [&]() HWY_ATTR {
    Vector factors[Vectors];
#pragma GCC unroll 4
    for (std::size_t i = 0; i < Vectors; ++i) factors[i] = load(right + i * kWidth);
#pragma GCC unroll 6
    for (std::size_t row = 0; row < Rows; ++row) {
      const Vector scale = hn::Set(Floats(), left[row * row_step]);
#pragma GCC unroll 4
      for (std::size_t i = 0; i < Vectors; ++i) sums[row][i] = hn::MulAdd(scale, factors[i], sums[row][i]);
    }
    left += depth_step;
    right += right_step;
  };
  const std::size_t fetch_stride = tile.prefetch.stride;
  for (std::size_t rest = block.depth; rest > 0;) {
    if constexpr (!IsLeftTransposed) {
#pragma GCC unroll 6
      for (std::size_t row = 0; row < Rows; ++row)
        fetch(reinterpret_cast<std::uintptr_t>(left + row * row_step) + tile.next_left);
    }
    std::uintptr_t line = std::exchange(tile.prefetch.start, tile.prefetch.start + tile.prefetch.advance);
    std::size_t steps = std::min(rest, kRunSteps);
    rest -= steps;
#pragma GCC unroll 2
    for (; steps > 0; --steps, line += fetch_stride) {
      fetch(line);
      take_step();
    }
  }
  const std::size_t last = block.columns - tile.column - (Vectors - 1) * kWidth;
  last >= kWidth ? finish(tile, sums, kWidth) : finish(tile, sums, last);
}

using TileFunction = void (*)(Tile&);

template <bool IsLeftTransposed, std::size_t... Index>
constexpr std::array<TileFunction, sizeof...(Index)> tile_functions(std::index_sequence<Index...> /*indices*/) {
  return {multiply_tile<Index / kTileVectors + 1, Index % kTileVectors + 1, IsLeftTransposed>...};
}

TileFunction tile_function(std::size_t rows, std::size_t columns, bool is_left_transposed) {
  using Indices = std::make_index_sequence<kTileRows * kTileVectors>;
  static constexpr std::array kFunctions{tile_functions<false>(Indices()), tile_functions<true>(Indices())};
  return kFunctions[is_left_transposed ? 1 : 0][(rows - 1) * kTileVectors + (columns - 1) / kWidth];
}

// A few rows of the left factor meet each panel in turn, while the next rows are fetched.
void multiply_block(const MatmulBlock& block) {
  const std::size_t strips = ceil_div(block.rows, kTileRows);
  const std::size_t tiles = strips * ceil_div(block.columns, kPanelColumns);
  const std::size_t runs = ceil_div(block.depth, kRunSteps);
  const std::size_t tiles_for_left = block.upcoming_left.rows > 0 ? tiles / 2 : 0;
  PrefetchPlan of_right(block.upcoming_right, tiles - tiles_for_left, runs);
  PrefetchPlan of_left(block.upcoming_left, tiles_for_left, runs);
  constexpr std::size_t kMaxCachedFloats = 64 << 10;
  Tile tile{.block = block, .fetches_result = block.rows * block.result_stride > kMaxCachedFloats};
  std::size_t tiles_left = tiles;
  const std::size_t left_bytes = block.left.stride * sizeof(float);
  // The strips have nearly one height, since a low one would wait for the right factor.
  const std::size_t low_rows = block.rows / strips;
  const std::size_t high_strips = block.rows % strips;
  for (std::size_t strip = 0; strip < strips; ++strip) {
    const std::size_t rows = low_rows + (strip < high_strips ? 1 : 0);
    tile.right = block.right;
    for (tile.column = 0; tile.column < block.columns; tile.column += kPanelColumns, tile.right += block.panel_stride) {
      const std::size_t columns = block.columns - tile.column;
      tile.prefetch = (tiles_left-- > tiles_for_left ? of_right : of_left).next(&tile);
      tile.next_left = columns <= kPanelColumns ? rows * left_bytes : 0;
      // Some strips of a transposed left factor share its lines. One tile of those fetches the next, if it is free to.
      if (block.left.transposed && tile.prefetch.stride == 0 && tile.column == 0 &&
          tile.row % kCacheLineFloats < rows) {
        const std::uintptr_t next_lines =
            reinterpret_cast<std::uintptr_t>(block.left.data + tile.row) + kCacheLineBytes;
        tile.prefetch = {next_lines, left_bytes, kRunSteps * left_bytes};
      }
      tile_function(rows, std::min(columns, kPanelColumns), block.left.transposed)(tile);
    }
    tile.row += rows;
  }
  if (block.bypasses_cache) hwy::FlushStream();
}

void offer(SimdKernels& kernels) {
  kernels.vector_floats = kWidth;
  kernels.panel_columns = kPanelColumns;
  kernels.multiply_block = multiply_block;
}

}  // namespace
}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep {

HWY_EXPORT(offer);

void choose_block_kernel(SimdKernels& kernels) { HWY_DYNAMIC_DISPATCH(offer)(kernels); }

}  // namespace lockstep
#endif
