#include "backend/cpu/widening_matmul.hpp"

#include <algorithm>
#include <array>

#include "backend/cpu/lanes.hpp"
#include "backend/cpu/transpose.hpp"
#include "core/conversion.hpp"
#include "core/memory.hpp"

namespace lockstep {
namespace {

// Fixed, and not taken from the cache sizes, because a block's depth sets the order of the additions.
constexpr std::size_t kWidenedDepth = 256;
// With so few rows, as in generation, packing would cost more than the arithmetic.
constexpr std::size_t kMaxRowsUnpacked = 4;
constexpr std::size_t kUnpackedFloats = 2048;

/// Passes over the weights once, in memory order.
void multiply_few_rows(const Matmul& matmul, std::span<float> widened) {
  for (std::size_t row = 0; !matmul.accumulate && row < matmul.rows; ++row)
    std::fill_n(matmul.result_row(row), matmul.columns, 0.0F);
  const bool transposed = matmul.right.transposed;
  const auto times = [](const Lanes& left, const Lanes& right) -> Lanes { return left * right; };
  for (std::size_t line = 0; line < (transposed ? matmul.columns : matmul.depth); ++line) {
    for_each_run(transposed ? matmul.depth : matmul.columns, kUnpackedFloats, [&](Range run) {
      widen(matmul.right_storage, transposed ? matmul.right_at(run.begin, line) : matmul.right_at(line, run.begin),
            widened.first(run.size()));
      for (std::size_t row = 0; row < matmul.rows; ++row) {
        float* const result = matmul.result_row(row);
        if (transposed) {
          result[line] += sum_lanes({0, run.size()}, times, matmul.left.at(row, run.begin), widened.data());
          continue;
        }
        const float factor = *matmul.left.at(row, line);
#pragma omp simd
        for (std::size_t i = 0; i < run.size(); ++i) result[run.begin + i] += factor * widened[i];
      }
    });
  }
}

/// Writes a panel of the right factor with rows of `stride` floats, of which those past `columns` are zero.
void widen_panel(const Matmul& matmul, Range depth, Range columns, std::size_t stride, float* panel) {
  if (stride != columns.size()) std::fill_n(panel, depth.size() * stride, 0.0F);
  if (!matmul.right.transposed) {
    for (std::size_t i = 0; i < depth.size(); ++i)
      widen(matmul.right_storage, matmul.right_at(depth.begin + i, columns.begin),
            {panel + i * stride, columns.size()});
    return;
  }
  constexpr std::size_t kLines = 8;
  alignas(kCacheLineBytes) std::array<float, kLines * kWidenedDepth> lines;
  for_each_run(columns.size(), kLines, [&](Range run) {
    for (std::size_t i = 0; i < run.size(); ++i) {
      widen(matmul.right_storage, matmul.right_at(depth.begin, columns.begin + run.begin + i),
            {&lines[i * kWidenedDepth], depth.size()});
    }
    transpose(lines.data(), kWidenedDepth, run.size(), depth.size(), panel + run.begin, stride);
  });
}

/// The widened block stays in the second-level cache, and each few rows of the left factor in the first.
void multiply_block(const Matmul& matmul, const TileKernel& kernel, Range depth, Range block, float* packed) {
  const auto stride_of = [&](Range columns) { return round_up(columns.size(), kernel.vector_floats); };
  for_each_run(block.size(), kernel.max_columns, [&](Range columns) {
    widen_panel(matmul, depth, {block.begin + columns.begin, block.begin + columns.end}, stride_of(columns),
                packed + columns.begin * depth.size());
  });
  TileMatmul tile{.depth = depth.size(),
                  .left_row_stride = matmul.left.stride,
                  .result_row_stride = matmul.result_stride,
                  .accumulate = matmul.accumulate || depth.begin > 0,
                  .upcoming_stride = 1};
  for_each_run(matmul.rows, kTileRows, [&](Range rows) {
    tile.rows = rows.size();
    tile.left = matmul.left.at(rows.begin, depth.begin);
    std::size_t fetched_row = rows.end;
    for_each_run(block.size(), kernel.max_columns, [&](Range columns) {
      tile.columns = columns.size();
      tile.right = packed + columns.begin * depth.size();
      tile.right_depth_stride = stride_of(columns);
      tile.result = matmul.result_row(rows.begin) + block.begin + columns.begin;
      tile.upcoming = matmul.left.at(std::min({fetched_row++, rows.end + kTileRows - 1, matmul.rows - 1}), depth.begin);
      kernel.multiply(tile);
    });
  });
}

}  // namespace

void multiply_widening(const Matmul& matmul, const TileKernel& kernel, std::span<float> packed) {
  if (matmul.rows <= kMaxRowsUnpacked) return multiply_few_rows(matmul, packed);
  const auto even_run = [](std::size_t count, std::size_t maximum) {
    return ceil_div(count, ceil_div(count, maximum));
  };
  const std::size_t block_columns = round_up(even_run(matmul.columns, packed.size() / kWidenedDepth), kMaxTileColumns);
  for_each_run(matmul.columns, block_columns, [&](Range block) {
    for_each_run(matmul.depth, even_run(matmul.depth, kWidenedDepth),
                 [&](Range depth) { multiply_block(matmul, kernel, depth, block, packed.data()); });
  });
}

}  // namespace lockstep
