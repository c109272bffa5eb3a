#include <algorithm>
#include <array>
#include <cmath>

#include "backend/cpu/cpu_backend_class.hpp"
#include "kernels/activation.hpp"
#include "kernels/layer_norm.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kBlockChannels = 64;
using PerChannel = std::array<float, kBlockChannels>;

/// A few channels of one group of samples. Threads share out the channels, so their number changes no bits.
struct Block {
  std::size_t group;
  Range samples;
  Range channels;
  Shape shape;

  std::size_t pixels() const { return samples.size() * shape.pixels(); }

  /// Calls `visit(place in a tensor, channel within the block)` for each value of a run of the block's pixels.
  template <class Visit>
  void for_each(Range run, const Visit& visit) const {
    const std::size_t count = channels.size();
    for (std::size_t pixel = run.begin; pixel < run.end; ++pixel) {
      const std::size_t start = samples.begin * shape.size() + pixel * shape.channels + channels.begin;
#pragma omp simd
      for (std::size_t channel = 0; channel < count; ++channel) visit(start + channel, channel);
    }
  }

  /// Each channel's mean of `term`. Runs of pixels are added in float, and the runs in double.
  template <class Term>
  PerChannel mean_of(const Term& term) const {
    constexpr std::size_t kRunPixels = 64;
    std::array<double, kBlockChannels> totals{};
    for_each_run(pixels(), kRunPixels, [&](Range run) {
      PerChannel sums{};
      for_each(run, [&](std::size_t at, std::size_t channel) { sums[channel] += term(at, channel); });
      for (std::size_t channel = 0; channel < kBlockChannels; ++channel) totals[channel] += sums[channel];
    });
    PerChannel means;
    std::ranges::transform(totals, means.begin(),
                           [&](double total) { return static_cast<float>(total / static_cast<double>(pixels())); });
    return means;
  }

  PerChannel load(const float* of_all_channels) const {
    PerChannel values{};
    std::copy_n(of_all_channels + channels.begin, channels.size(), values.begin());
    return values;
  }

  op::Moments<float> saved_in(const op::NormSource& source) const {
    return {source.saved + 2 * group * shape.channels, source.saved + (2 * group + 1) * shape.channels};
  }
};

/// normalised = (value - mean) * inverse_stddev
struct ChannelNorms {
  ChannelNorms(const Block& block, const op::NormSource& source)
      : mean(block.load(source.groups ? block.saved_in(source).mean : source.running.mean)),
        variance(block.load(source.groups ? block.saved_in(source).variance : source.running.variance)) {
    std::ranges::transform(variance, inverse_stddev.begin(),
                           [](float value) { return 1 / std::sqrt(value + kBatchNormEpsilon); });
  }

  PerChannel times(PerChannel weight) const {
    std::ranges::transform(weight, inverse_stddev, weight.begin(), std::multiplies<>());
    return weight;
  }

  PerChannel mean;
  PerChannel variance;
  PerChannel inverse_stddev;
};

template <class Body>
void for_each_block(const Team& team, ConstTensor input, const op::NormSource& source, const Body& body) {
  const NormGroups groups = source.groups.value_or(NormGroups{std::max<std::size_t>(input.rows, 2)});
  team.run({input.shape.channels, 4 * input.rows * input.shape.pixels(), kCacheLineFloats}, [&](Range own) {
    for (std::size_t group = 0; group < groups.count(input.rows); ++group) {
      for_each_run(own.size(), kBlockChannels, [&](Range run) {
        body(Block{group,
                   groups.samples_in({group, group + 1}, input.rows),
                   {own.begin + run.begin, own.begin + run.end},
                   input.shape});
      });
    }
  });
}

// Two passes, since the mean of the squares loses a small variance beside a large mean.
void measure_block(const Block& block, const float* input, op::Moments<float> saved) {
  const PerChannel mean = block.mean_of([=](std::size_t at, std::size_t) { return input[at]; });
  const PerChannel variance = block.mean_of(
      [&](std::size_t at, std::size_t channel) { return (input[at] - mean[channel]) * (input[at] - mean[channel]); });
  std::copy_n(mean.begin(), block.channels.size(), saved.mean + block.channels.begin);
  std::copy_n(variance.begin(), block.channels.size(), saved.variance + block.channels.begin);
}

void add_scaled(const Block& block, const PerChannel& values, double factor, float* sums) {
  if (sums == nullptr) return;
  for (std::size_t i = 0; i < block.channels.size(); ++i)
    sums[block.channels.begin + i] += static_cast<float>(factor * values[i]);
}

void block_gradients(const op::BatchNormGradients& call, const Block& block) {
  const float* const input = call.input.data;
  const float* const gradient = call.output_gradient.data;
  const ChannelNorms norms(block, call.source);
  const auto normalized = [&](std::size_t at, std::size_t channel) {
    return (input[at] - norms.mean[channel]) * norms.inverse_stddev[channel];
  };
  PerChannel through_mean = block.mean_of([=](std::size_t at, std::size_t) { return gradient[at]; });
  PerChannel through_variance =
      block.mean_of([&](std::size_t at, std::size_t channel) { return gradient[at] * normalized(at, channel); });
  const auto pixels = static_cast<double>(block.pixels());
  add_scaled(block, through_mean, pixels, call.gradients.bias);
  add_scaled(block, through_variance, pixels, call.gradients.weight);
  if (call.source.groups) {
    const auto samples = static_cast<double>(block.samples.size());
    add_scaled(block, norms.mean, samples, call.statistics.mean);
    add_scaled(block, norms.variance, samples * pixels / (pixels - 1), call.statistics.variance);
  } else {
    through_mean = through_variance = {};
  }
  float* const result = call.input_gradient.data;
  if (result == nullptr) return;
  const PerChannel scale = norms.times(block.load(call.weight));
  block.for_each({0, block.pixels()}, [&](std::size_t at, std::size_t channel) {
    result[at] =
        scale[channel] * (gradient[at] - through_mean[channel] - normalized(at, channel) * through_variance[channel]);
  });
}

}  // namespace

void CpuBackend::compute(const op::BatchNorm& call) {
  for_each_block(team_, call.input, call.source, [&](const Block& block) {
    const float* const input = call.input.data;
    float* const output = call.output.data;
    if (call.source.groups) measure_block(block, input, block.saved_in(call.source));
    const ChannelNorms norms(block, call.source);
    const PerChannel scale = norms.times(block.load(call.layer.weight));
    const PerChannel bias = block.load(call.layer.bias);
    const auto write = [&](auto finish) {
      block.for_each({0, block.pixels()}, [&](std::size_t at, std::size_t channel) {
        output[at] = finish((input[at] - norms.mean[channel]) * scale[channel] + bias[channel]);
      });
    };
    call.after == Fused::relu ? write([](float value) { return relu(value); }) : write(std::identity());
  });
}

void CpuBackend::compute(const op::BatchNormGradients& call) {
  for (float* const sums :
       {call.gradients.weight, call.gradients.bias, call.statistics.mean, call.statistics.variance}) {
    if (sums != nullptr && call.write == Write::replace) std::fill_n(sums, call.input.shape.channels, 0.0F);
  }
  for_each_block(team_, call.input, call.source, [&](const Block& block) { block_gradients(call, block); });
}

}  // namespace lockstep
