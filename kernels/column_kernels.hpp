#pragma once

// The GPU's sums down columns, and batch norm, which is made of them. Their order is fixed.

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

/// Turns sums about the origin into means and biased variances. An item is a channel of a group.
struct BatchMomentsKernel : ThreadPerItem {
  In input;
  RowGroups groups;
  std::size_t channels;
  const float* totals[2];
  float* saved;  ///< For each group, the means and then the variances.

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    const std::size_t group = item / channels;
    const std::size_t channel = item % channels;
    const auto rows = static_cast<float>(groups.rows_in(group));
    const float shift = totals[0][item] / rows;
    saved[2 * group * channels + channel] = input[groups.begin(group) * channels + channel] + shift;
    saved[(2 * group + 1) * channels + channel] = relu(totals[1][item] / rows - shift * shift);
  }
};

/// Each is [groups x channels].
struct BatchNormTables {
  float* means;
  float* scales;  ///< The weight over the deviation.
};

/// Where the groups' means and variances lie.
struct BatchMoments {
  const float* means;
  const float* variances;
  std::size_t group_step;

  LOCKSTEP_HOST_DEVICE RowNorm norm(std::size_t group, std::size_t channel) const {
    return row_norm(means[group * group_step + channel], variances[group * group_step + channel], kBatchNormEpsilon);
  }
};

/// An item is a channel of a group.
struct BatchNormTableKernel : ThreadPerItem {
  BatchMoments moments;
  const float* weight;
  std::size_t channels;
  BatchNormTables tables;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    const RowNorm norm = moments.norm(item / channels, item % channels);
    tables.means[item] = norm.mean;
    tables.scales[item] = norm.inverse_stddev * weight[item % channels];
  }
};

struct BatchNormKernel : ThreadPerItem {
  In input;
  RowGroups groups;
  std::size_t channels;
  BatchNormTables tables;
  const float* bias;
  bool applies_relu;
  Out output;

  PackAccess access() const { return access_for(channels, {input, output}, {tables.means, tables.scales, bias}); }

  template <class Packs>
  LOCKSTEP_HOST_DEVICE void operator()(const Packs& packs, std::size_t item) const {
    const RowPack at(item, channels);
    const PackPlace entry = at.in_row + groups.of_row(at.row) * channels;
    const Pack centered = packs.load(input, at.in_matrix) - packs.load(tables.means, entry);
    packs.store(output, at.in_matrix,
                relu_if(applies_relu, centered * packs.load(tables.scales, entry) + packs.load(bias, at.in_row)));
  }
};

/// Takes a channel's centered sums of the output's gradient. It writes the parameters' gradients and the statistics,
/// and turns the sums into the offsets and slopes of `BatchNormGradientKernel`.
struct BatchNormSumsKernel : ThreadPerItem {
  BatchMoments moments;
  RowGroups groups;
  bool measured;  ///< Else the moments are the running ones, which do not depend on the input.
  std::size_t channels;
  std::size_t pixels;
  float* totals[2];
  float* results[4];  ///< Of the weight, the bias, the mean and the variance. Any may be null.
  bool adds;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t channel) const {
    float sums[4] = {};
    for (std::size_t group = 0; group < groups.count; ++group) {
      const RowNorm norm = moments.norm(group, channel);
      const auto rows = static_cast<float>(groups.rows_in(group));
      float& offset = totals[0][group * channels + channel];
      float& slope = totals[1][group * channels + channel];
      sums[0] += slope * norm.inverse_stddev;
      sums[1] += offset;
      offset = measured ? offset / rows : 0;
      slope = measured ? slope / rows * norm.inverse_stddev * norm.inverse_stddev : 0;
      if (!measured) continue;
      const float samples = rows / static_cast<float>(pixels);
      sums[2] += samples * norm.mean;
      sums[3] += samples * rows / (rows - 1) * moments.variances[group * moments.group_step + channel];
    }
    for (int which = 0; which < 4; ++which) {
      if (results[which] != nullptr) results[which][channel] = sums[which] + (adds ? results[which][channel] : 0);
    }
  }
};

struct BatchNormGradientKernel : ThreadPerItem {
  In input;
  In output_gradient;
  RowGroups groups;
  std::size_t channels;
  BatchNormTables tables;
  const float* offsets;
  const float* slopes;
  Out input_gradient;

  PackAccess access() const {
    return access_for(channels, {input, output_gradient, input_gradient},
                      {tables.means, tables.scales, offsets, slopes});
  }

  template <class Packs>
  LOCKSTEP_HOST_DEVICE void operator()(const Packs& packs, std::size_t item) const {
    const RowPack at(item, channels);
    const PackPlace entry = at.in_row + groups.of_row(at.row) * channels;
    const Pack centered = packs.load(input, at.in_matrix) - packs.load(tables.means, entry);
    const Pack own =
        packs.load(output_gradient, at.in_matrix) - packs.load(offsets, entry) - centered * packs.load(slopes, entry);
    packs.store(input_gradient, at.in_matrix, own * packs.load(tables.scales, entry));
  }
};

}  // namespace lockstep
