// With a small batch, a dense layer's matmuls each have one large matrix: the weights, or their gradient. A general
// library spends as long on packing that as on multiplying. These pass over it once, where it lies, in memory's order.

#include <algorithm>
#include <array>

#include "backend/cpu/matmul.hpp"
#include "backend/cpu/tile_kernel.hpp"
#include "backend/cpu/transpose.hpp"
#include "backend/cpu/widening_matmul.hpp"
#include "core/memory.hpp"
#include "core/range.hpp"

namespace lockstep {
namespace {

// These are fixed, not taken from the cache sizes, because a block's depth sets the order of the additions.
constexpr std::size_t kPackedFloats = 64 << 10;
constexpr std::size_t kMaxPackedDepth = 256;
constexpr std::size_t kMinDepthInPlace = 32;
constexpr std::size_t kMaxDepthInPlace = 64;
constexpr std::size_t kMinFloatsPastTheCache = 1 << 20;

/// Like `for_each_run`, with runs of nearly one length.
template <class Body>
void for_each_even_run(std::size_t count, std::size_t maximum, const Body& body) {
  for_each_run(count, ceil_div(count, ceil_div(count, maximum)), body);
}

Factor transposed(Factor factor) { return {factor.data, factor.stride, !factor.transposed}; }

class ThinMatmul final : public MatmulEngine {
 public:
  std::string name() const override { return "Highway"; }

  void multiply(const Matmul& matmul) override {
    if (matmul.right_storage != Storage::fp32) {
      multiply_widening(matmul, kernel_, packed_.floats());
    } else if (matmul.right.transposed) {
      stream_left_factor(matmul);
    } else if (matmul.left.transposed || matmul.columns % kernel_.vector_floats != 0) {
      stream_result(matmul);
    } else {
      stream_right_factor(matmul);
    }
  }

 private:
  /// Copies part of a factor into rows of whole vectors, and returns their step.
  std::size_t pack(Factor factor, Range depth, Range columns, float* packed) const {
    const std::size_t step = round_up(columns.size(), kernel_.vector_floats);
    if (step != columns.size()) std::fill_n(packed, depth.size() * step, 0.0F);
    if (!factor.transposed) {
      for (std::size_t i = 0; i < depth.size(); ++i) {
        std::copy_n(factor.at(depth.begin + i, columns.begin), columns.size(), packed + i * step);
      }
      return step;
    }
    transpose(factor.at(depth.begin, columns.begin), factor.stride, columns.size(), depth.size(), packed, step);
    return step;
  }

  // The forward pass. It computes the result's transpose, for which the weights are the left factor.
  void stream_left_factor(const Matmul& matmul) {
    constexpr std::size_t kTurnedRows = 8 * kTileRows;
    alignas(kCacheLineBytes) std::array<float, kTurnedRows * kMaxTileColumns> turned;
    const Factor large = transposed(matmul.right);
    for_each_run(matmul.rows, kernel_.max_columns, [&](Range columns) {
      const std::size_t max_depth = kPackedFloats / round_up(columns.size(), kernel_.vector_floats);
      for_each_even_run(matmul.depth, max_depth, [&](Range depth) {
        TileMatmul tile{.columns = columns.size(),
                        .depth = depth.size(),
                        .left_row_stride = large.stride,
                        .right = packed_.floats().data(),
                        .right_depth_stride = pack(transposed(matmul.left), depth, columns, packed_.floats().data()),
                        .result_row_stride = kMaxTileColumns,
                        .accumulate = matmul.accumulate || depth.begin > 0,
                        .upcoming_stride = depth.size() == large.stride ? kTileRows : 0};
        for_each_run(matmul.columns, kTurnedRows, [&](Range block) {
          float* const result = matmul.result_row(columns.begin) + block.begin;
          if (tile.accumulate)
            transpose(result, matmul.result_stride, columns.size(), block.size(), turned.data(), kMaxTileColumns);
          for_each_run(block.size(), kTileRows, [&](Range rows) {
            tile.rows = rows.size();
            tile.left = large.at(block.begin + rows.begin, depth.begin);
            tile.upcoming = large.at(std::min(block.begin + rows.end, matmul.columns - 1), depth.begin);
            tile.result = &turned[rows.begin * kMaxTileColumns];
            kernel_.multiply(tile);
          });
          transpose(turned.data(), kMaxTileColumns, block.size(), columns.size(), result, matmul.result_stride);
        });
      });
    });
  }

  // The gradient of the input. A few rows of the weights serve all of the result while the next are fetched.
  void stream_right_factor(const Matmul& matmul) const {
    const std::size_t max_depth = std::clamp(kPackedFloats / matmul.columns, kMinDepthInPlace, kMaxDepthInPlace);
    const std::size_t tiles = ceil_div(matmul.rows, kTileRows) * ceil_div(matmul.columns, kernel_.max_columns);
    TileMatmul tile{.left_row_stride = matmul.left.stride,
                    .right_depth_stride = matmul.right.stride,
                    .result_row_stride = matmul.result_stride,
                    .upcoming_stride = ceil_div(matmul.right.stride, tiles)};
    for_each_even_run(matmul.depth, max_depth, [&](Range depth) {
      tile.depth = depth.size();
      tile.accumulate = matmul.accumulate || depth.begin > 0;
      std::size_t fetched = depth.end * matmul.right.stride;
      for_each_run(matmul.rows, kTileRows, [&](Range rows) {
        tile.rows = rows.size();
        tile.left = matmul.left.at(rows.begin, depth.begin);
        for_each_run(matmul.columns, kernel_.max_columns, [&](Range columns) {
          tile.columns = columns.size();
          tile.right = matmul.right.at(depth.begin, columns.begin);
          tile.result = matmul.result_row(rows.begin) + columns.begin;
          tile.upcoming = matmul.right.data + std::min(fetched, (matmul.depth - 1) * matmul.right.stride);
          fetched += tile.upcoming_stride * tile.depth;
          kernel_.multiply(tile);
        });
      });
    });
  }

  // The gradient of the weights, a few rows at a time.
  void stream_result(const Matmul& matmul) {
    const bool bypass_cache = matmul.rows * matmul.columns >= kMinFloatsPastTheCache;
    for_each_even_run(matmul.depth, kMaxPackedDepth, [&](Range depth) {
      const std::size_t max_columns = kPackedFloats / depth.size() / kMaxTileColumns * kMaxTileColumns;
      for_each_run(matmul.columns, max_columns, [&](Range block) { write_block(matmul, depth, block, bypass_cache); });
    });
    if (bypass_cache) kernel_.finish();
  }

  void write_block(const Matmul& matmul, Range depth, Range block, bool bypass_cache) {
    const auto panel = [&](Range columns) { return packed_.floats().data() + columns.begin * depth.size(); };
    for_each_run(block.size(), kernel_.max_columns, [&](Range columns) {
      pack(matmul.right, depth, {block.begin + columns.begin, block.begin + columns.end}, panel(columns));
    });
    std::array<float, kMaxPackedDepth * kTileRows> left;
    TileMatmul tile{.depth = depth.size(),
                    .left = left.data(),
                    .left_row_stride = 1,
                    .left_depth_stride = kTileRows,
                    .result_row_stride = matmul.result_stride,
                    .accumulate = matmul.accumulate || depth.begin > 0,
                    .bypass_cache = bypass_cache,
                    .upcoming = left.data()};
    for_each_run(matmul.rows, kTileRows, [&](Range rows) {
      tile.rows = rows.size();
      for (std::size_t i = 0; i < depth.size(); ++i) {
        if (matmul.left.transposed && rows.size() == kTileRows) {
          std::copy_n(matmul.left.at(rows.begin, depth.begin + i), kTileRows, &left[i * kTileRows]);
          continue;
        }
        for (std::size_t row = 0; row < rows.size(); ++row) {
          left[i * kTileRows + row] = *matmul.left.at(rows.begin + row, depth.begin + i);
        }
      }
      for_each_run(block.size(), kernel_.max_columns, [&](Range columns) {
        tile.columns = columns.size();
        tile.right = panel(columns);
        tile.right_depth_stride = round_up(columns.size(), kernel_.vector_floats);
        tile.result = matmul.result_row(rows.begin) + block.begin + columns.begin;
        kernel_.multiply(tile);
      });
    });
  }

  TileKernel kernel_ = best_tile_kernel();
  Buffer packed_ = allocate_host(kPackedFloats * sizeof(float));
};

}  // namespace

std::unique_ptr<MatmulEngine> make_thin_matmul() { return std::make_unique<ThinMatmul>(); }

}  // namespace lockstep
