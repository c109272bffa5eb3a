// The matmul for all shapes and transposes. It cuts the right factor into blocks that fit the second-level cache, and
// packs each as it is needed. The next is fetched meanwhile, so packing never waits for memory.

#include <algorithm>

#include "backend/cpu/matmul.hpp"
#include "backend/cpu/simd/kernels.hpp"
#include "core/memory.hpp"
#include "core/range.hpp"

namespace lockstep {
namespace {

// These are fixed, and not taken from the cache sizes, because a block's depth sets the order of the additions.
constexpr std::size_t kBlockFloats = 64 << 10;
constexpr std::size_t kMinBlockColumns = 192;
constexpr std::size_t kMaxPanelColumns = 64;
constexpr std::size_t kMinDepthUnpacked = 64;
constexpr std::size_t kRowsAtOnce = 96;  // Of a left factor that is packed, or of a result that is turned.

/// The length of the fewest runs of at most about `maximum`, in multiples of `unit`, that cover `count`.
std::size_t even_run(std::size_t count, std::size_t maximum, std::size_t unit) {
  return round_up(ceil_div(count, ceil_div(count, maximum)), unit);
}

Range run_from(std::size_t begin, std::size_t length, std::size_t end) {
  return {std::min(begin, end), std::min(begin + length, end)};
}

/// Part of a factor, as it lies in memory.
Strided stored(Factor factor, Range rows, Range columns, Storage storage = Storage::fp32) {
  if (rows.empty() || columns.empty()) return {};
  if (factor.transposed) std::swap(rows, columns);
  return {advanced(factor.data, rows.begin * factor.stride + columns.begin, storage), rows.size(), columns.size(),
          factor.stride, storage};
}

Factor turned(Factor factor) { return {factor.data, factor.stride, !factor.transposed}; }

class BlockedMatmul final : public MatmulEngine {
 public:
  std::string name() const override { return "Highway"; }

  void multiply(const Matmul& matmul) override {
    if (matmul.rows <= kMaxThinRows && !matmul.left.transposed) {
      kernels_.multiply_thin(matmul);
      apply_epilogue(matmul);
    } else if (is_better_turned(matmul)) {
      multiply_turned(matmul);
    } else {
      multiply_in_blocks(matmul);
    }
  }

 private:
  std::size_t padded(std::size_t columns) const { return round_up(columns, kernels_.vector_floats); }

  /// Makes part of a factor the `block`'s right one.
  void pack_right(Factor factor, Storage storage, Range depth, Range columns, MatmulBlock& block) {
    block.right_stride = std::min(padded(columns.size()), kernels_.panel_columns);
    block.panel_stride = depth.size() * block.right_stride;
    grow(packed_right_, ceil_div(columns.size(), kernels_.panel_columns) * block.panel_stride * sizeof(float));
    float* panel = packed_right_.floats().data();
    block.right = panel;
    for (std::size_t begin = columns.begin; begin < columns.end; begin += kernels_.panel_columns) {
      const Strided source = stored(factor, depth, run_from(begin, kernels_.panel_columns, columns.end), storage);
      (factor.transposed ? kernels_.pack_transposed : kernels_.pack)(source, panel, block.right_stride);
      panel += block.panel_stride;
    }
  }

  // A small factor is in the cache as it is, and for few rows a copy would cost a good part of what the arithmetic
  // does.
  bool packs_right(const Matmul& matmul) const {
    constexpr std::size_t kMaxFloatsUnpacked = 8 << 10;
    constexpr std::size_t kMaxRowsUnpacked = 64;
    if (matmul.right.transposed || matmul.right_storage != Storage::fp32 || matmul.columns != padded(matmul.columns))
      return true;
    return matmul.depth * matmul.columns > kMaxFloatsUnpacked && matmul.right.stride > kMaxPanelColumns &&
           matmul.rows > kMaxRowsUnpacked;
  }

  // Rows that lie whole pages apart all fall into the same few sets of the cache.
  static bool packs_left(const MatmulBlock& block) {
    constexpr std::size_t kPageFloats = 1024;
    return block.left.transposed && block.left.stride % kPageFloats == 0 && block.depth > kMinDepthUnpacked &&
           block.columns > kMaxPanelColumns;
  }

  void multiply_in_blocks(const Matmul& matmul) {
    constexpr std::size_t kMinFloatsPastTheCache = 1 << 20;
    // Only whole lines can pass the cache by. Rows that start within a line are fetched ahead instead.
    const bool can_stream =
        matmul.left.transposed && matmul.rows * matmul.columns >= kMinFloatsPastTheCache &&
        (reinterpret_cast<std::uintptr_t>(matmul.result) | matmul.result_stride * sizeof(float)) % kCacheLineBytes == 0;
    const bool packs = packs_right(matmul);
    const std::size_t max_depth = packs ? kBlockFloats / std::min(padded(matmul.columns), kMinBlockColumns)
                                        : std::max(kBlockFloats / matmul.right.stride, kMinDepthUnpacked);
    const std::size_t depth_run = even_run(matmul.depth, max_depth, kCacheLineFloats);
    const std::size_t column_run =
        even_run(matmul.columns, std::max(kBlockFloats / depth_run, kMinBlockColumns), kMaxPanelColumns);

    for_each_run(matmul.columns, column_run, [&](Range columns) {
      for_each_run(matmul.depth, depth_run, [&](Range depth) {
        const bool is_first = depth.begin == 0;
        const bool is_last = depth.end == matmul.depth;
        MatmulBlock block{.rows = matmul.rows,
                          .columns = columns.size(),
                          .depth = depth.size(),
                          .left = {matmul.left.at(0, depth.begin), matmul.left.stride, matmul.left.transposed},
                          .right = matmul.right_at(depth.begin, columns.begin),
                          .right_stride = matmul.right.stride,
                          .panel_stride = kernels_.panel_columns,
                          .result = matmul.result + columns.begin,
                          .result_stride = matmul.result_stride,
                          .accumulate = matmul.accumulate || !is_first,
                          .epilogue = is_last ? matmul.epilogue.from(0, columns.begin, 0) : Epilogue(),
                          .bypasses_cache = is_first && is_last && !matmul.accumulate && can_stream};
        if (packs) pack_right(matmul.right, matmul.right_storage, depth, columns, block);
        const Range next_depth = run_from(is_last ? 0 : depth.end, depth_run, matmul.depth);
        const Range next_columns = is_last ? run_from(columns.end, column_run, matmul.columns) : columns;
        block.upcoming_right = stored(matmul.right, next_depth, next_columns, matmul.right_storage);
        packs_left(block) ? multiply_with_packed_left(block) : kernels_.multiply_block(block);
      });
    });
  }

  void multiply_with_packed_left(const MatmulBlock& whole) {
    grow(packed_left_, whole.depth * kRowsAtOnce * sizeof(float));
    const Strided upcoming = whole.upcoming_right;
    const std::size_t parts = ceil_div(whole.rows, kRowsAtOnce);
    for_each_run(whole.rows, kRowsAtOnce, [&](Range rows) {
      kernels_.pack(stored(whole.left, rows, {0, whole.depth}), packed_left_.floats().data(), kRowsAtOnce);
      MatmulBlock block = whole;
      block.rows = rows.size();
      block.left = {packed_left_.floats().data(), kRowsAtOnce, true};
      block.result += rows.begin * whole.result_stride;
      block.epilogue = whole.epilogue.from(rows.begin, 0, whole.result_stride);
      block.upcoming_left = stored(whole.left, run_from(rows.end, kRowsAtOnce, whole.rows), {0, whole.depth});
      block.upcoming_right =
          stored({static_cast<const float*>(upcoming.data), upcoming.stride},
                 part_of({0, upcoming.rows}, rows.begin / kRowsAtOnce, parts), {0, upcoming.columns}, upcoming.storage);
      kernels_.multiply_block(block);
    });
  }

  // A right factor that is transposed must be turned over to be packed. With a small batch it is less work to turn the
  // left factor and the result.
  bool is_better_turned(const Matmul& matmul) const {
    constexpr std::size_t kMaxTurnedRows = 128;
    constexpr std::size_t kMaxTurnedFloats = 2 * kBlockFloats;
    const std::size_t lanes = padded(matmul.rows);
    return matmul.right.transposed && matmul.right_storage == Storage::fp32 && matmul.rows <= kMaxTurnedRows &&
           lanes * matmul.depth <= kMaxTurnedFloats &&
           2 * lanes * (matmul.depth + matmul.columns) < matmul.depth * matmul.columns;
  }

  void multiply_turned(const Matmul& matmul) {
    const Range depth{0, matmul.depth};
    const Factor weights = turned(matmul.right);
    const std::size_t stride = padded(matmul.rows);
    grow(packed_left_, kRowsAtOnce * stride * sizeof(float));
    float* const sums = packed_left_.floats().data();
    MatmulBlock block{.columns = stride,
                      .depth = depth.size(),
                      .result = sums,
                      .result_stride = stride,
                      .accumulate = matmul.accumulate};
    pack_right(turned(matmul.left), Storage::fp32, depth, {0, matmul.rows}, block);
    for_each_run(matmul.columns, kRowsAtOnce, [&](Range columns) {
      const Matmul part = matmul.part({0, matmul.rows}, columns);
      if (matmul.accumulate)
        kernels_.pack_transposed({part.result, part.rows, part.columns, part.result_stride}, sums, stride);
      block.rows = columns.size();
      block.left = {weights.at(columns.begin, 0), weights.stride};
      kernels_.multiply_block(block);
      kernels_.transpose({sums, part.columns, part.rows, stride}, part.result, part.result_stride);
      apply_epilogue(part);
    });
  }

  SimdKernels kernels_ = best_simd_kernels();
  Buffer packed_right_;
  Buffer packed_left_;
};

}  // namespace

std::unique_ptr<MatmulEngine> make_blocked_matmul() { return std::make_unique<BlockedMatmul>(); }

}  // namespace lockstep
