#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "lockstep/shape.hpp"

namespace lockstep {

/// The most values that a sample of data may have.
inline constexpr std::size_t kMaxValuesInRow = std::size_t{1} << 24;

/// An image's, from "3x32x32". It refuses in words that name `what`.
Shape parse_image_shape(std::string_view text, std::string_view what);

// In memory the channels come last. Files and PyTorch have an image's channels first.

/// The sizes of the axes, as PyTorch has them.
std::vector<std::size_t> axes_of(Shape shape);

/// Where the value at `place` in memory lies in PyTorch's order.
inline std::size_t place_in_pytorch(Shape shape, std::size_t place) {
  return shape.is_image() ? place % shape.channels * shape.pixels() + place / shape.channels : place;
}

}  // namespace lockstep
