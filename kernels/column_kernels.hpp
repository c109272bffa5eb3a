#pragma once

// The GPU's sums down columns, and batch norm, which is made of them. One kernel sums runs of rows and another adds the
// runs up, so that the order is fixed.

#include "kernels/element_kernels.hpp"
#include "kernels/layer_norm.hpp"
#include "kernels/warp_row.hpp"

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

/// An item is a pack of columns in a run. Each group has `runs` of them.
struct ColumnSumKernel : ThreadPerItem {
  ColumnTerms terms;
  In values;
  std::size_t columns;
  RowGroups groups;
  In input = {};
  const RowNorm* norms = nullptr;
  const float* means = nullptr;  ///< [groups x columns]
  std::size_t runs = 1;
  float* sums[2] = {};  ///< Each is [groups x runs x columns].

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    const RowPack at(item, columns);
    const std::size_t group = at.row / runs;
    const std::size_t first = groups.begin(group);
    const Pack center = terms == ColumnTerms::about_origin ? values.load(at.in_row + first * columns)
                        : terms == ColumnTerms::centered   ? In{means}.load(at.in_row + group * columns)
                                                           : Pack{};
    Pack sum{};
    Pack weighted_sum{};
    // The runs interleave, so that neighbouring threads read neighbouring memory.
    for (std::size_t row = first + at.row % runs; row < groups.begin(group + 1); row += runs) {
      const PackPlace place = at.in_row + row * columns;
      const Pack own = terms == ColumnTerms::about_origin ? values.load(place) - center : values.load(place);
      sum = sum + own;
      if (terms == ColumnTerms::plain) continue;
      const Pack factors = terms == ColumnTerms::about_origin ? own : input.load(place) - center;
      const RowNorm norm = terms == ColumnTerms::row_norm ? norms[row] : RowNorm{};
      weighted_sum = weighted_sum + own * make_pack([&](unsigned i) { return norm.normalized(factors[i]); });
    }
    Out{sums[0]}.store(at.in_matrix, sum);
    if (terms != ColumnTerms::plain) Out{sums[1]}.store(at.in_matrix, weighted_sum);
  }
};

/// An item is a column of a group.
struct ColumnTotalKernel : WarpPerItem {
  const float* sums[2];
  std::size_t runs;
  std::size_t columns;
  float* totals[2];  ///< Each is [groups x columns], or null.
  bool adds;

  template <class Warp>
  LOCKSTEP_HOST_DEVICE void operator()(const Warp& warp, std::size_t item) const {
    const std::size_t first = item / columns * runs * columns + item % columns;
    for (int which = 0; which < 2; ++which) {
      if (totals[which] == nullptr) continue;
      const float total = warp_sum(warp, runs, [&](std::size_t run) { return sums[which][first + run * columns]; });
      warp.each(1, [&](std::size_t) { totals[which][item] = adds ? totals[which][item] + total : total; });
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

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    const RowPack at(item, channels);
    const PackPlace entry = at.in_row + groups.of_row(at.row) * channels;
    const Pack centered = input.load(at.in_matrix) - In{tables.means}.load(entry);
    output.store(at.in_matrix,
                 relu_if(applies_relu, centered * In{tables.scales}.load(entry) + In{bias}.load(at.in_row)));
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
  In offsets;
  In slopes;
  Out input_gradient;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    const RowPack at(item, channels);
    const PackPlace entry = at.in_row + groups.of_row(at.row) * channels;
    const Pack centered = input.load(at.in_matrix) - In{tables.means}.load(entry);
    const Pack own = output_gradient.load(at.in_matrix) - offsets.load(entry) - centered * slopes.load(entry);
    input_gradient.store(at.in_matrix, own * In{tables.scales}.load(entry));
  }
};

}  // namespace lockstep
