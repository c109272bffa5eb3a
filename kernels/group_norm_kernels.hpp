#pragma once

// Group norm on the GPU. An item is one group of one sample.

#include "kernels/grid.hpp"
#include "kernels/layer_norm.hpp"
#include "kernels/pack.hpp"

namespace lockstep {

struct ChannelGroups {
  std::size_t pixels, channels, groups;

  /// Of one group.
  LOCKSTEP_HOST_DEVICE std::size_t size() const { return pixels * (channels / groups); }
  LOCKSTEP_HOST_DEVICE std::size_t channel(std::size_t item, std::size_t index) const {
    return item % groups * (channels / groups) + index % (channels / groups);
  }
  LOCKSTEP_HOST_DEVICE std::size_t place(std::size_t item, std::size_t index) const {
    return (item / groups * pixels + index / (channels / groups)) * channels + channel(item, index);
  }

  template <class Group, class Term>
  LOCKSTEP_HOST_DEVICE float mean(const Group& group, const Term& term) const {
    return group_sum(group, size(), term) / static_cast<float>(size());
  }
};

struct GroupNormKernel : BlockPerItem {
  ChannelGroups layout;
  In input;
  const float* weight;
  const float* bias;
  float epsilon;
  Out output;
  RowNorm* saved;

  template <class Group>
  LOCKSTEP_HOST_DEVICE void operator()(const Group& group, std::size_t item) const {
    const auto value = [&](std::size_t index) { return input[layout.place(item, index)]; };
    const float mean = layout.mean(group, value);
    const auto square = [&](std::size_t index) { return (value(index) - mean) * (value(index) - mean); };
    const RowNorm norm = row_norm(mean, layout.mean(group, square), epsilon);
    group.each(1, [&](std::size_t) { saved[item] = norm; });
    group.each(layout.size(), [&](std::size_t index) {
      const std::size_t channel = layout.channel(item, index);
      output.set(layout.place(item, index), norm.output(value(index), weight[channel], bias[channel]));
    });
  }
};

struct GroupNormGradientKernel : BlockPerItem {
  ChannelGroups layout;
  In input;
  const float* weight;
  const RowNorm* saved;
  In output_gradient;
  Out input_gradient;  ///< May be null, like the next.
  Out weight_terms;    ///< Their columns' sums are the weight's gradient.

  template <class Group>
  LOCKSTEP_HOST_DEVICE void operator()(const Group& group, std::size_t item) const {
    const RowNorm norm = saved[item];
    const auto weighted = [&](std::size_t index) {
      return output_gradient[layout.place(item, index)] * weight[layout.channel(item, index)];
    };
    const float mean_weighted = layout.mean(group, weighted);
    const float mean_projected = layout.mean(
        group, [&](std::size_t index) { return weighted(index) * norm.normalized(input[layout.place(item, index)]); });
    group.each(layout.size(), [&](std::size_t index) {
      const std::size_t at = layout.place(item, index);
      if (weight_terms.data != nullptr) weight_terms.set(at, output_gradient[at] * norm.normalized(input[at]));
      if (input_gradient.data != nullptr)
        input_gradient.set(at, norm.input_gradient(input[at], weighted(index), mean_weighted, mean_projected));
    });
  }
};

}  // namespace lockstep
