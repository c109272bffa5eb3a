#include <algorithm>
#include <limits>
#include <utility>

#include "backend/cpu/cpu_backend_class.hpp"
#include "kernels/activation.hpp"

namespace lockstep {
namespace {

/// Calls `visit(row, column, where that pixel starts)` for each pixel of an image.
template <class Visit>
void for_each_output_pixel(Shape shape, const Visit& visit) {
  for (std::size_t row = 0; row < shape.height; ++row) {
    for (std::size_t column = 0; column < shape.width; ++column)
      visit(row, column, (row * shape.width + column) * shape.channels);
  }
}

void pool_sample(const op::MaxPool& call, std::size_t sample) {
  const std::size_t channels = call.output.shape.channels;
  for_each_output_pixel(call.output.shape, [&](std::size_t row, std::size_t column, std::size_t start) {
    float* __restrict const best = call.output.row(sample) + start;
    std::int32_t* __restrict const winners = call.winners + sample * call.output.columns + start;
    bool is_first = true;
    call.window.for_each_pixel(call.input.shape, row, column, [&](std::size_t place, std::size_t pixel) {
      const float* __restrict const values = call.input.row(sample) + pixel * channels;
      const auto candidate = static_cast<std::int32_t>(place);
      if (std::exchange(is_first, false)) {
#pragma omp simd
        for (std::size_t at = 0; at < channels; ++at) best[at] = values[at], winners[at] = candidate;
        return;
      }
#pragma omp simd
      for (std::size_t at = 0; at < channels; ++at) {
        const float value = values[at];
        const float so_far = best[at];
        const std::int32_t winner = winners[at];
        const bool wins = (value > so_far) | (value != value);  // Without a branch, so that it is vectorised.
        best[at] = wins ? value : so_far;
        winners[at] = wins ? candidate : winner;
      }
    });
  });
  if (call.after != Fused::relu) return;
  for (float& value : std::span(call.output.row(sample), call.output.columns)) value = relu(value);
}

void unpool_sample(const op::MaxPoolGradient& call, std::size_t sample) {
  const std::size_t channels = call.output_gradient.shape.channels;
  std::fill_n(call.input_gradient.row(sample), call.input_gradient.columns, 0.0F);
  for_each_output_pixel(call.output_gradient.shape, [&](std::size_t row, std::size_t column, std::size_t start) {
    const float* __restrict const gradient = call.output_gradient.row(sample) + start;
    const std::int32_t* __restrict const winners = call.winners + sample * call.output_gradient.columns + start;
    call.window.for_each_pixel(call.input_gradient.shape, row, column, [&](std::size_t place, std::size_t pixel) {
      float* __restrict const sums = call.input_gradient.row(sample) + pixel * channels;
      const auto candidate = static_cast<std::int32_t>(place);
#pragma omp simd
      for (std::size_t at = 0; at < channels; ++at) {
        const float share = gradient[at];
        sums[at] += winners[at] == candidate ? share : 0.0F;
      }
    });
  });
}

}  // namespace

void CpuBackend::compute(const op::MaxPool& call) {
  team_.run({call.input.rows, call.input.columns}, [&](Range samples) {
    for (std::size_t sample = samples.begin; sample < samples.end; ++sample) pool_sample(call, sample);
  });
}

void CpuBackend::compute(const op::MaxPoolGradient& call) {
  team_.run({call.input_gradient.rows, call.input_gradient.columns}, [&](Range samples) {
    for (std::size_t sample = samples.begin; sample < samples.end; ++sample) unpool_sample(call, sample);
  });
}

void CpuBackend::compute(const op::AveragePool& call) {
  const Shape shape = call.input.shape;
  team_.run({call.input.rows, call.input.columns}, [&](Range samples) {
    for (std::size_t sample = samples.begin; sample < samples.end; ++sample) {
      const std::span<float> means(call.output.row(sample), shape.channels);
      std::ranges::fill(means, 0.0F);
      for (std::size_t pixel = 0; pixel < shape.pixels(); ++pixel) {
        std::transform(means.begin(), means.end(), call.input.row(sample) + pixel * shape.channels, means.begin(),
                       std::plus<>());
      }
      for (float& mean : means) mean /= static_cast<float>(shape.pixels());
    }
  });
}

void CpuBackend::compute(const op::AveragePoolGradient& call) {
  const Shape shape = call.input_gradient.shape;
  const auto share = [pixels = static_cast<float>(shape.pixels())](float gradient) { return gradient / pixels; };
  team_.run({call.input_gradient.rows, call.input_gradient.columns}, [&](Range samples) {
    for (std::size_t sample = samples.begin; sample < samples.end; ++sample) {
      const std::span<const float> gradient(call.output_gradient.row(sample), shape.channels);
      for (std::size_t pixel = 0; pixel < shape.pixels(); ++pixel) {
        std::ranges::transform(gradient, call.input_gradient.row(sample) + pixel * shape.channels, share);
      }
    }
  });
}

}  // namespace lockstep
