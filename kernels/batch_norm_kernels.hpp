#pragma once

// Batch norm on the GPU, from the sums down columns.

#include "kernels/column_kernels.hpp"

namespace lockstep {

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
  std::size_t group_stride;

  LOCKSTEP_HOST_DEVICE RowNorm norm(std::size_t group, std::size_t channel) const {
    return row_norm(means[group * group_stride + channel], variances[group * group_stride + channel],
                    kBatchNormEpsilon);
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
      sums[3] += samples * rows / (rows - 1) * moments.variances[group * moments.group_stride + channel];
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
