#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "kernels/host_device.hpp"

namespace lockstep {

/// How a tensor's values lie in memory. Arithmetic is always in fp32. Only a CPU's frozen weights can be f16.
enum class Storage : std::uint8_t { fp32, bf16, f16 };

LOCKSTEP_HOST_DEVICE std::size_t bytes_of(Storage storage, std::size_t count = 1) {
  return count * (storage == Storage::fp32 ? 4 : 2);
}

LOCKSTEP_HOST_DEVICE std::uint32_t bits_of_float(float value) {
  std::uint32_t bits = 0;
  memcpy(&bits, &value, sizeof(bits));
  return bits;
}

LOCKSTEP_HOST_DEVICE float float_of_bits(std::uint32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof(value));
  return value;
}

/// To the nearest, ties to even. NaN is set apart, since rounding its bits could give infinity or zero.
LOCKSTEP_HOST_DEVICE std::uint16_t round_to_bf16(float value) {
  const std::uint32_t bits = bits_of_float(value);
  if ((bits & 0x7fffffffU) > 0x7f800000U) return 0x7fc0;
  return static_cast<std::uint16_t>((bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);
}

/// `low` goes in the lower half. From sm_80 on this is one instruction.
LOCKSTEP_HOST_DEVICE std::uint32_t round_pair_to_bf16(float low, float high) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  std::uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return round_to_bf16(low) | std::uint32_t{round_to_bf16(high)} << 16;
#endif
}

LOCKSTEP_HOST_DEVICE float widen_bf16(std::uint32_t bits) { return float_of_bits(bits << 16); }

}  // namespace lockstep
