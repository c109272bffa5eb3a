#pragma once

#include <cstdint>

#include "kernels/host_device.hpp"

namespace lockstep {

/// How one image is mirrored and shifted.
struct ImageMove {
  static constexpr std::uint32_t kOutside = ~std::uint32_t{0};

  std::int32_t down = 0;
  std::int32_t across = 0;
  std::uint32_t mirrors = 0;

  /// The original's pixel that comes to this place, or `kOutside`.
  LOCKSTEP_HOST_DEVICE std::uint32_t source(std::uint32_t row, std::uint32_t column, std::uint32_t height,
                                            std::uint32_t width) const {
    // A place above or to the left of the image wraps round.
    const std::uint32_t y = row + static_cast<std::uint32_t>(down);
    const std::uint32_t x = (mirrors != 0 ? width - 1 - column : column) + static_cast<std::uint32_t>(across);
    return y < height && x < width ? y * width + x : kOutside;
  }
};

}  // namespace lockstep
