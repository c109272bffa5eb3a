#include "core/conversion.hpp"

#include <Eigen/Core>
#include <algorithm>

namespace lockstep {

void narrow(std::span<const float> values, Storage storage, void* stored) {
  auto* const halves = static_cast<std::uint16_t*>(stored);
  if (storage == Storage::bf16) {
    std::ranges::transform(values, halves, [](float value) { return round_to_bf16(value); });
  } else if (storage == Storage::f16) {
    std::ranges::transform(values, halves,
                           [](float value) { return std::bit_cast<std::uint16_t>(Eigen::half(value)); });
  } else {
    std::ranges::copy(values, static_cast<float*>(stored));
  }
}

bool all_finite(std::span<const float> values) {
  constexpr std::uint32_t kExponent = 0x7f800000;
  std::uint32_t largest = 0;
  for (const float value : values) largest = std::max(largest, std::bit_cast<std::uint32_t>(value) & kExponent);
  return largest != kExponent;
}

}  // namespace lockstep
