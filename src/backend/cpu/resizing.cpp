#include <algorithm>

#include "backend/cpu/cpu_backend_class.hpp"

namespace lockstep {

void CpuBackend::compute(const op::Paste& call) {
  const ConstMatrix input = call.input.tokens();
  const Matrix output = call.output.tokens();
  const op::Overlay overlay = call.overlay();
  const auto clamped = [&](std::ptrdiff_t channel) {
    return static_cast<std::size_t>(
        std::clamp<std::ptrdiff_t>(channel, 0, static_cast<std::ptrdiff_t>(output.columns)));
  };
  const Range covered{clamped(call.at.channel), clamped(call.at.channel + static_cast<std::ptrdiff_t>(input.columns))};
  team_.run({output.rows, output.columns}, [&](Range pixels) {
    for (std::size_t pixel = pixels.begin; pixel < pixels.end; ++pixel) {
      const std::size_t source = overlay.source_of(pixel);
      const bool is_covered = source != op::Overlay::kOutside && !covered.empty();
      if (call.clears_rest && !(is_covered && covered.size() == output.columns))
        std::fill_n(output.row(pixel), output.columns, 0.0F);
      if (is_covered)
        std::copy_n(input.row(source) + (covered.begin - call.at.channel), covered.size(),
                    output.row(pixel) + covered.begin);
    }
  });
}

void CpuBackend::compute(const op::Upsample& call) {
  const ConstMatrix input = call.input.tokens();
  const Matrix output = call.output.tokens();
  const op::Upsampling geometry = call.geometry();
  team_.run({output.rows, 4 * output.columns}, [&](Range pixels) {
    for (std::size_t pixel = pixels.begin; pixel < pixels.end; ++pixel) {
      float* const sums = output.row(pixel);
      std::fill_n(sums, output.columns, 0.0F);
      geometry.for_each_source(pixel, [&](std::size_t source, float weight) {
        const float* const values = input.row(source);
#pragma omp simd
        for (std::size_t channel = 0; channel < output.columns; ++channel) sums[channel] += weight * values[channel];
      });
    }
  });
}

}  // namespace lockstep
