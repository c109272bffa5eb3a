#pragma once

#include <cstdint>

#include "kernels/host_device.hpp"
#include "kernels/random.hpp"

namespace lockstep {

/// A mask that depends on a sample's place in the global batch, and not on which rank holds the sample.
struct DropoutMask {
  RandomKey key;                ///< Of this step and layer.
  float rate = 0;               ///< The share that is dropped, below 1.
  std::uint64_t first_row = 0;  ///< Where this rank's rows start in the batch.

  /// What the element at `index` of this rank's row-major matrix is multiplied by.
  LOCKSTEP_HOST_DEVICE float factor(std::uint64_t index, std::uint64_t columns) const {
    return key.uniform(first_row * columns + index) < rate ? 0.0F : 1 / (1 - rate);
  }
};

/// `layer` counts as in torch.nn.Sequential, and `step` from 0.
LOCKSTEP_HOST_DEVICE RandomKey dropout_key(std::uint64_t seed, std::uint64_t step, std::uint64_t layer) {
  return random_key(seed, RandomUse::dropout).fork(step).fork(layer);
}

}  // namespace lockstep
