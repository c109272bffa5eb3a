#pragma once

// The geometry of slicing, padding and upsampling, which both back ends share.

#include <cstddef>

#include "kernels/host_device.hpp"

namespace lockstep::op {

/// Where a tensor's first value lies in another tensor. Negative offsets lie before that one's start.
struct Offsets {
  std::ptrdiff_t channel = 0;
  std::ptrdiff_t row = 0;
  std::ptrdiff_t column = 0;

  LOCKSTEP_HOST_DEVICE Offsets operator-() const { return {-channel, -row, -column}; }
};

/// One axis of an upsampling by a whole factor, as in torch.nn.Upsample without align_corners.
struct UpsampledAxis {
  std::size_t size;  ///< Before the upsampling.
  std::size_t factor;
  bool is_linear;

  /// The share that the position `low`, before the upsampling, has in the position `high`, after it.
  LOCKSTEP_HOST_DEVICE float weight(std::size_t low, std::size_t high) const {
    if (!is_linear) return high / factor == low ? 1.0F : 0.0F;
    const auto last = static_cast<float>(size - 1);
    const float centre = (static_cast<float>(high) + 0.5F) / static_cast<float>(factor) - 0.5F;
    const float distance = (centre < 0 ? 0 : centre > last ? last : centre) - static_cast<float>(low);
    return distance <= -1 || distance >= 1 ? 0 : distance < 0 ? 1 + distance : 1 - distance;
  }

  /// Calls `visit(other, weight)` for each position that `own` is made from. With `is_gradient`, `own` lies before the
  /// upsampling, and otherwise after it.
  template <class Visit>
  LOCKSTEP_HOST_DEVICE void for_each_source(std::size_t own, bool is_gradient, const Visit& visit) const {
    const std::size_t low = is_gradient ? own : own / factor;
    const std::size_t first = is_linear && low > 0 ? low - 1 : low;
    const std::size_t end = is_linear && low + 1 < size ? low + 2 : low + 1;
    const std::size_t scale = is_gradient ? factor : 1;
    for (std::size_t other = first * scale; other < end * scale; ++other) {
      if (const float share = is_gradient ? weight(own, other) : weight(other, own); share != 0) visit(other, share);
    }
  }
};

/// An upsampling of images, or its gradient. Either way, each pixel of the result is a weighted sum of some pixels.
struct Upsampling {
  UpsampledAxis down;
  UpsampledAxis across;
  bool is_gradient;

  /// Calls `visit(source, weight)` for one pixel of the result. Pixels are counted through all samples.
  template <class Visit>
  LOCKSTEP_HOST_DEVICE void for_each_source(std::size_t pixel, const Visit& visit) const {
    const std::size_t height = down.size * (is_gradient ? 1 : down.factor);
    const std::size_t width = across.size * (is_gradient ? 1 : across.factor);
    const std::size_t first_row = pixel / width / height * down.size * (is_gradient ? down.factor : 1);
    const std::size_t source_width = across.size * (is_gradient ? across.factor : 1);
    down.for_each_source(pixel / width % height, is_gradient, [&](std::size_t row, float of_row) {
      across.for_each_source(pixel % width, is_gradient, [&](std::size_t column, float of_column) {
        visit((first_row + row) * source_width + column, of_row * of_column);
      });
    });
  }
};

/// Which pixel of one tensor lies on each pixel of another.
struct Overlay {
  static constexpr std::size_t kOutside = ~std::size_t{0};

  std::size_t source_height, source_width;
  std::size_t height, width;
  Offsets at;

  /// Pixels are counted through all samples.
  LOCKSTEP_HOST_DEVICE std::size_t source_of(std::size_t pixel) const {
    const std::size_t row = pixel / width % height - static_cast<std::size_t>(at.row);  // These may wrap round.
    const std::size_t column = pixel % width - static_cast<std::size_t>(at.column);
    if (row >= source_height || column >= source_width) return kOutside;
    return (pixel / width / height * source_height + row) * source_width + column;
  }
};

}  // namespace lockstep::op
