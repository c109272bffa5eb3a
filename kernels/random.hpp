#pragma once

// Counter-based random numbers: a value is a pure function of a key and an index, so no rank holds generator state.

#include <cstdint>

#include "kernels/host_device.hpp"

namespace lockstep {

/// SplitMix64's output function, a bijection.
LOCKSTEP_HOST_DEVICE std::uint64_t mix_bits(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

struct RandomKey {
  std::uint64_t state = 0;

  LOCKSTEP_HOST_DEVICE std::uint64_t bits(std::uint64_t index) const {
    return mix_bits(state + (index + 1) * 0x9e3779b97f4a7c15);
  }

  /// An independent key, such as one for each step or layer.
  LOCKSTEP_HOST_DEVICE RandomKey fork(std::uint64_t index) const { return {mix_bits(bits(index))}; }

  /// Uniform in [0, 1).
  LOCKSTEP_HOST_DEVICE float uniform(std::uint64_t index) const {
    return static_cast<float>(static_cast<std::int32_t>(bits(index) >> 40)) * 0x1p-24F;
  }
};

/// What a seed is spent on. The values shape every result, so they never change.
enum class RandomUse : std::uint64_t {
  weights = 0,
  shuffle = 1,
  dropout = 2,
  synthetic_data = 3,
  eval_split = 4,
  augment = 5,
  text_shift = 6,
  generation = 7
};

LOCKSTEP_HOST_DEVICE RandomKey random_key(std::uint64_t seed, RandomUse use) {
  return RandomKey{mix_bits(seed)}.fork(static_cast<std::uint64_t>(use));
}

}  // namespace lockstep
