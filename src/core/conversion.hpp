#pragma once

// Between fp32 and the 16-bit types in which frozen weights stay.

#include <bit>
#include <cstdint>
#include <cstring>
#include <span>

#include "kernels/storage.hpp"

namespace lockstep {

/// No step makes a denormal float, since training threads flush those to zero.
inline float widen_f16(std::uint16_t bits) {
  const std::int32_t magnitude = bits & 0x7fff;
  const std::int32_t exponent_shift = magnitude >= 0x7c00 ? 255 - 31 : 127 - 15;
  const auto normal = std::bit_cast<float>((magnitude << 13) + (exponent_shift << 23));
  const float value = magnitude < 0x400 ? static_cast<float>(magnitude) * 0x1p-24F : normal;
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(value) | (bits & 0x8000U) << 16);
}

/// Fills `values` from as many at `stored`, which is aligned to its type. It is inline for the sake of matmuls.
inline void widen(Storage storage, const void* stored, std::span<float> values) {
  const auto* const halves = static_cast<const std::uint16_t*>(stored);
  float* const target = values.data();
  if (storage == Storage::bf16) {
#pragma omp simd
    for (std::size_t i = 0; i < values.size(); ++i) target[i] = std::bit_cast<float>(std::uint32_t{halves[i]} << 16);
  } else if (storage == Storage::f16) {
#pragma omp simd
    for (std::size_t i = 0; i < values.size(); ++i) target[i] = widen_f16(halves[i]);
  } else if (!values.empty()) {
    std::memcpy(target, stored, values.size_bytes());
  }
}

/// Rounds to the nearest, with ties to even. `stored` is aligned to its type.
void narrow(std::span<const float> values, Storage storage, void* stored);

/// Much faster than a search for the first that is not.
bool all_finite(std::span<const float> values);

}  // namespace lockstep
