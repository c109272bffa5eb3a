// With a small batch, a dense layer's products each have one large matrix: the weights, or their gradient. A general
// library spends as long on packing that as on multiplying. These pass over it once, where it lies, in memory's order.

#include <algorithm>
#include <array>

#include "backend/cpu/products.hpp"
#include "backend/cpu/tile_kernel.hpp"
#include "core/memory.hpp"
#include "core/range.hpp"

namespace lockstep {
namespace {

// These are fixed, not taken from the cache sizes, because a block's depth sets the order of the additions.
constexpr std::size_t kPackedFloats = 64 << 10;
constexpr std::size_t kMostPackedDepth = 256;
constexpr std::size_t kLeastDepthInPlace = 32;
constexpr std::size_t kMostDepthInPlace = 64;
constexpr std::size_t kLeastFloatsPastTheCache = 1 << 20;

/// Like `for_each_run`, with runs of nearly one length.
template <class Body>
void for_each_even_run(std::size_t count, std::size_t most, const Body& body) {
  for_each_run(count, ceil_div(count, ceil_div(count, most)), body);
}

Factor transpose(Factor factor) { return {factor.data, factor.stride, !factor.transposed}; }

class ThinProducts final : public Products {
 public:
  std::string name() const override { return "Highway"; }

  void multiply(const Product& product) override {
    if (product.right.transposed) {
      stream_left_factor(product);
    } else if (product.left.transposed || product.columns % kernel_.vector_floats != 0) {
      stream_result(product);
    } else {
      stream_right_factor(product);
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
    for_each_run(depth.size(), kCacheLineFloats, [&](Range line) {
      for (std::size_t column = 0; column < columns.size(); ++column) {
        const float* const values = factor.at(depth.begin, columns.begin + column);
        for (std::size_t i = line.begin; i < line.end; ++i) packed[i * step + column] = values[i];
      }
    });
    return step;
  }

  // The forward pass. It computes the result's transpose, for which the weights are the left factor.
  void stream_left_factor(const Product& product) {
    const Factor large = transpose(product.right);
    for_each_run(product.rows, kernel_.most_columns, [&](Range columns) {
      const std::size_t most_depth = kPackedFloats / round_up(columns.size(), kernel_.vector_floats);
      for_each_even_run(product.depth, most_depth, [&](Range depth) {
        TileProduct tile{.columns = columns.size(),
                         .depth = depth.size(),
                         .left_row_step = large.stride,
                         .right = packed_.floats().data(),
                         .right_depth_step = pack(transpose(product.left), depth, columns, packed_.floats().data()),
                         .result_row_step = 1,
                         .result_column_step = product.result_stride,
                         .accumulate = product.accumulate || depth.begin > 0,
                         .upcoming_step = depth.size() == large.stride ? kTileRows : 0};
        for_each_run(product.columns, kTileRows, [&](Range rows) {
          tile.rows = rows.size();
          tile.left = large.at(rows.begin, depth.begin);
          tile.upcoming = large.at(std::min(rows.end, product.columns - 1), depth.begin);
          tile.result = product.result_row(columns.begin) + rows.begin;
          kernel_.multiply(tile);
        });
      });
    });
  }

  // The gradient of the input. A few rows of the weights serve all of the result while the next are fetched.
  void stream_right_factor(const Product& product) const {
    const std::size_t most_depth = std::clamp(kPackedFloats / product.columns, kLeastDepthInPlace, kMostDepthInPlace);
    const std::size_t tiles = ceil_div(product.rows, kTileRows) * ceil_div(product.columns, kernel_.most_columns);
    TileProduct tile{.left_row_step = product.left.stride,
                     .right_depth_step = product.right.stride,
                     .result_row_step = product.result_stride,
                     .upcoming_step = ceil_div(product.right.stride, tiles)};
    for_each_even_run(product.depth, most_depth, [&](Range depth) {
      tile.depth = depth.size();
      tile.accumulate = product.accumulate || depth.begin > 0;
      std::size_t fetched = depth.end * product.right.stride;
      for_each_run(product.rows, kTileRows, [&](Range rows) {
        tile.rows = rows.size();
        tile.left = product.left.at(rows.begin, depth.begin);
        for_each_run(product.columns, kernel_.most_columns, [&](Range columns) {
          tile.columns = columns.size();
          tile.right = product.right.at(depth.begin, columns.begin);
          tile.result = product.result_row(rows.begin) + columns.begin;
          tile.upcoming = product.right.data + std::min(fetched, (product.depth - 1) * product.right.stride);
          fetched += tile.upcoming_step * tile.depth;
          kernel_.multiply(tile);
        });
      });
    });
  }

  // The gradient of the weights, a few rows at a time.
  void stream_result(const Product& product) {
    const bool bypass_cache = product.rows * product.columns >= kLeastFloatsPastTheCache;
    for_each_even_run(product.depth, kMostPackedDepth, [&](Range depth) {
      const std::size_t most_columns = kPackedFloats / depth.size() / kMostTileColumns * kMostTileColumns;
      for_each_run(product.columns, most_columns,
                   [&](Range block) { write_block(product, depth, block, bypass_cache); });
    });
    if (bypass_cache) kernel_.finish();
  }

  void write_block(const Product& product, Range depth, Range block, bool bypass_cache) {
    const auto panel = [&](Range columns) { return packed_.floats().data() + columns.begin * depth.size(); };
    for_each_run(block.size(), kernel_.most_columns, [&](Range columns) {
      pack(product.right, depth, {block.begin + columns.begin, block.begin + columns.end}, panel(columns));
    });
    std::array<float, kMostPackedDepth * kTileRows> left;
    TileProduct tile{.depth = depth.size(),
                     .left = left.data(),
                     .left_row_step = 1,
                     .left_depth_step = kTileRows,
                     .result_row_step = product.result_stride,
                     .accumulate = product.accumulate || depth.begin > 0,
                     .bypass_cache = bypass_cache,
                     .upcoming = left.data()};
    for_each_run(product.rows, kTileRows, [&](Range rows) {
      tile.rows = rows.size();
      for (std::size_t i = 0; i < depth.size(); ++i) {
        if (product.left.transposed && rows.size() == kTileRows) {
          std::copy_n(product.left.at(rows.begin, depth.begin + i), kTileRows, &left[i * kTileRows]);
          continue;
        }
        for (std::size_t row = 0; row < rows.size(); ++row) {
          left[i * kTileRows + row] = *product.left.at(rows.begin + row, depth.begin + i);
        }
      }
      for_each_run(block.size(), kernel_.most_columns, [&](Range columns) {
        tile.columns = columns.size();
        tile.right = panel(columns);
        tile.right_depth_step = round_up(columns.size(), kernel_.vector_floats);
        tile.result = product.result_row(rows.begin) + block.begin + columns.begin;
        kernel_.multiply(tile);
      });
    });
  }

  TileKernel kernel_ = best_tile_kernel();
  Buffer packed_ = allocate_host(kPackedFloats * sizeof(float));
};

}  // namespace

std::unique_ptr<Products> make_thin_products() { return std::make_unique<ThinProducts>(); }

}  // namespace lockstep
