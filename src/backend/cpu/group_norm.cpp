// A group's values lie in a short run of each pixel. So the loops go over whole pixels, with a sum for each channel.

#include <algorithm>
#include <numeric>

#include "backend/cpu/cpu_backend_class.hpp"

namespace lockstep {
namespace {

/// One sample, with a figure for each of its channels.
class GroupedSample {
 public:
  GroupedSample(Shape shape, std::size_t groups, Buffer& scratch)
      : channels_(shape.channels), pixels_(shape.pixels()), width_(channels_ / groups) {
    grow(scratch, channels_ * (sizeof(double) + 4 * sizeof(float)));
    sums_ = scratch.as<double>().data();
    means = reinterpret_cast<float*>(sums_ + channels_);
    inverse_stddevs = means + channels_;
    mean_weighted = inverse_stddevs + channels_;
    mean_projected = mean_weighted + channels_;
  }

  /// Calls `body(place in the sample, channel)`.
  template <class Body>
  void for_each_value(const Body& body) const {
    for (std::size_t pixel = 0; pixel < pixels_; ++pixel) {
#pragma omp simd
      for (std::size_t channel = 0; channel < channels_; ++channel) body(pixel * channels_ + channel, channel);
    }
  }

  /// Gives each channel its group's mean of `term(place, channel)`.
  template <class Term>
  void find_means(float* results, const Term& term) const {
    std::fill_n(sums_, channels_, 0.0);
    for_each_value([&](std::size_t at, std::size_t channel) { sums_[channel] += term(at, channel); });
    for (std::size_t first = 0; first < channels_; first += width_) {
      const double sum = std::accumulate(sums_ + first, sums_ + first + width_, 0.0);
      std::fill_n(results + first, width_, static_cast<float>(sum / static_cast<double>(width_ * pixels_)));
    }
  }

  void measure(const float* input, float epsilon, RowNorm* norms) const {
    find_means(means, [&](std::size_t at, std::size_t) { return input[at]; });
    float* const variances = inverse_stddevs;
    find_means(variances, [&](std::size_t at, std::size_t channel) {
      return (input[at] - means[channel]) * (input[at] - means[channel]);
    });
    for (std::size_t first = 0; first < channels_; first += width_)
      norms[first / width_] = row_norm(means[first], variances[first], epsilon);
  }

  void use(const RowNorm* norms) const {
    for (std::size_t channel = 0; channel < channels_; ++channel) {
      means[channel] = norms[channel / width_].mean;
      inverse_stddevs[channel] = norms[channel / width_].inverse_stddev;
    }
  }

  RowNorm norm(std::size_t channel) const { return {means[channel], inverse_stddevs[channel]}; }

  float* means;
  float* inverse_stddevs;
  float* mean_weighted;  ///< This and the next are as in `RowNorm::input_gradient`.
  float* mean_projected;

 private:
  std::size_t channels_;
  std::size_t pixels_;
  std::size_t width_;
  double* sums_;
};

void take_input_gradient(const GroupedSample& grouped, const op::GroupNormGradients& call, std::size_t sample) {
  const float* const input = call.input.row(sample);
  const float* const gradient = call.output_gradient.row(sample);
  float* const result = call.input_gradient.row(sample);
  const auto weighted = [&](std::size_t at, std::size_t channel) { return gradient[at] * call.weight[channel]; };
  grouped.use(call.saved + sample * call.groups);
  grouped.find_means(grouped.mean_weighted, weighted);
  grouped.find_means(grouped.mean_projected, [&](std::size_t at, std::size_t channel) {
    return weighted(at, channel) * grouped.norm(channel).normalized(input[at]);
  });
  grouped.for_each_value([&](std::size_t at, std::size_t channel) {
    result[at] = grouped.norm(channel).input_gradient(input[at], weighted(at, channel), grouped.mean_weighted[channel],
                                                      grouped.mean_projected[channel]);
  });
}

}  // namespace

void CpuBackend::compute(const op::GroupNorm& call) {
  team_.run_members({call.input.rows, 4 * call.input.columns}, [&](Range samples, std::size_t member) {
    const GroupedSample grouped(call.input.shape, call.groups, scratch_[member]);
    for (std::size_t sample = samples.begin; sample < samples.end; ++sample) {
      const float* const input = call.input.row(sample);
      float* const output = call.output.row(sample);
      grouped.measure(input, call.epsilon, call.saved + sample * call.groups);
      grouped.use(call.saved + sample * call.groups);
      grouped.for_each_value([&](std::size_t at, std::size_t channel) {
        output[at] = grouped.norm(channel).output(input[at], call.layer.weight[channel], call.layer.bias[channel]);
      });
    }
  });
}

void CpuBackend::compute(const op::GroupNormGradients& call) {
  const Shape shape = call.input.shape;
  if (call.input_gradient.data != nullptr) {
    team_.run_members({call.input.rows, 6 * call.input.columns}, [&](Range samples, std::size_t member) {
      const GroupedSample grouped(shape, call.groups, scratch_[member]);
      for (std::size_t sample = samples.begin; sample < samples.end; ++sample)
        take_input_gradient(grouped, call, sample);
    });
  }
  if (call.gradients.weight == nullptr) return;
  compute(op::SumColumns{call.output_gradient.tokens(), call.gradients.bias, call.write});
  team_.run_members({shape.channels, 2 * call.input.rows * shape.pixels(), kCacheLineFloats}, [&](Range channels,
                                                                                                  std::size_t member) {
    const GroupedSample grouped(shape, call.groups, scratch_[member]);
    float* const sums = call.gradients.weight;
    if (call.write == Write::replace) std::fill_n(sums + channels.begin, channels.size(), 0.0F);
    for (std::size_t sample = 0; sample < call.input.rows; ++sample) {
      grouped.use(call.saved + sample * call.groups);
      for (std::size_t at = sample * shape.size(); at < (sample + 1) * shape.size(); at += shape.channels) {
#pragma omp simd
        for (std::size_t channel = channels.begin; channel < channels.end; ++channel)
          sums[channel] +=
              call.output_gradient.data[at + channel] * grouped.norm(channel).normalized(call.input.data[at + channel]);
      }
    }
  });
}

}  // namespace lockstep
