#pragma once

// The GPU's sums down columns. Their order is fixed.

#include "kernels/element_kernels.hpp"
#include "kernels/layer_norm.hpp"
#include "kernels/shared_row.hpp"

namespace lockstep {

/// Groups of equal size, but for the last, which has all the other rows.
struct RowGroups {
  std::size_t rows;
  std::size_t count = 1;
  std::size_t size = 1;

  LOCKSTEP_HOST_DEVICE std::size_t begin(std::size_t group) const { return group < count ? group * size : rows; }
  LOCKSTEP_HOST_DEVICE std::size_t rows_in(std::size_t group) const { return begin(group + 1) - begin(group); }
  LOCKSTEP_HOST_DEVICE std::size_t of_row(std::size_t row) const { return row / size < count ? row / size : count - 1; }
};

/// What is summed. The first sum is of the values, and the second of each times the factor here.
enum class ColumnTerms {
  plain,         ///< There is no second sum.
  row_norm,      ///< The input, normalised by its row's norm.
  centered,      ///< The input, less its group's mean.
  about_origin,  ///< The value itself. Both are less the group's first row, so that a large mean costs no precision.
};

/// An item is a strip of columns in a run of a group's rows. Its block's threads each sum some rows of one pack, and
/// then add their sums up in shared memory.
struct ColumnSums : BlockPerItem {
  static constexpr unsigned kStripPacks = 2;  ///< A whole sector of the cache, in bf16.
  static constexpr unsigned kStripColumns = kStripPacks * kPack;
  static constexpr unsigned kRowsAtOnce = kBlockThreads / kStripPacks;

  In values;
  std::size_t columns;
  RowGroups groups;
  In input = {};
  const RowNorm* norms = nullptr;
  const float* means = nullptr;  ///< [groups x columns]
  std::size_t runs = 1;
  float* sums[2] = {};  ///< Each is [groups x runs x columns], or null.
  bool adds = false;

  LOCKSTEP_HOST_DEVICE std::size_t strips() const { return (columns + kStripColumns - 1) / kStripColumns; }
};

template <ColumnTerms Terms>
struct ColumnSumKernel : ColumnSums {
  static constexpr unsigned kSums = Terms == ColumnTerms::plain ? 1 : 2;
  static constexpr unsigned kSharedStride = kSharedFloats / (2 * kPack);  ///< Its padding keeps the banks apart.

  PackAccess access() const { return access_for(columns, {values, input}, {means}); }

  template <class Block>
  LOCKSTEP_HOST_DEVICE void operator()(const Block& block, std::size_t item) const {
    const std::size_t strip = item % strips();
    const std::size_t run = item / strips();
    const std::size_t pack = strip * kStripPacks + block.lane % kStripPacks;
    Pack own[2]{};
    if (pack < pack_count(columns)) sum_rows(block, block.place(pack, columns), run, own);
    float* const shared = block.shared();
    for (unsigned i = 0; i < kSums * kPack; ++i) shared[i * kSharedStride + block.lane] = own[i / kPack][i % kPack];
    block.sync();
    block.each(kSums * kStripColumns, [&](std::size_t index) {
      const std::size_t within = index % kStripColumns;
      const std::size_t column = strip * kStripColumns + within;
      float* const target = index < kStripColumns ? sums[0] : sums[1];
      if (target == nullptr || column >= columns) return;
      const float* const parts =
          shared + (index / kStripColumns * kPack + within % kPack) * kSharedStride + within / kPack;
      float total = 0;
      for (unsigned part = 0; part < kRowsAtOnce; ++part) total += parts[part * kStripPacks];
      target[run * columns + column] = adds ? target[run * columns + column] + total : total;
    });
    block.sync();
  }

  template <class Block>
  LOCKSTEP_HOST_DEVICE void sum_rows(const Block& block, PackPlace at, std::size_t run, Pack (&own)[2]) const {
    const std::size_t group = run / runs;
    const std::size_t first = groups.begin(group);
    const std::size_t end = groups.begin(group + 1);
    Pack center{};
    if constexpr (Terms == ColumnTerms::about_origin) center = block.load(values, at + first * columns);
    if constexpr (Terms == ColumnTerms::centered) center = block.load(means, at + group * columns);
    const std::size_t start = first + run % runs * kRowsAtOnce + block.lane / kStripPacks;
    const std::size_t stride = runs * kRowsAtOnce;
    const auto turns = static_cast<unsigned>(start < end ? (end - start + stride - 1) / stride : 0);
    LOCKSTEP_UNROLL(8)
    for (unsigned turn = 0; turn < turns; ++turn) {
      const std::size_t row = start + turn * stride;
      Pack terms = block.load(values, at + row * columns);
      if constexpr (Terms == ColumnTerms::about_origin) {
        terms = terms - center;
        own[1] = own[1] + terms * terms;
      } else if constexpr (Terms != ColumnTerms::plain) {
        const Pack factors = block.load(input, at + row * columns) - center;
        const RowNorm norm = Terms == ColumnTerms::row_norm ? norms[row] : RowNorm{};
        own[1] = own[1] + terms * make_pack([&](unsigned i) { return norm.normalized(factors[i]); });
      }
      own[0] = own[0] + terms;
    }
  }
};

}  // namespace lockstep
