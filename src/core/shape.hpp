#pragma once

#include <algorithm>
#include <compare>
#include <cstddef>
#include <string>
#include <string_view>

namespace lockstep {

/// Of one sample: a row of features, an image, or a sequence of tokens. In memory the channels come last.
struct Shape {
  std::size_t channels = 0;  ///< Or the features of a row or a token.
  std::size_t height = 0;    ///< Or a sequence's tokens. 0 for a row.
  std::size_t width = 0;     ///< 0 for all but an image.

  bool is_image() const { return width > 0; }
  std::size_t pixels() const { return std::max<std::size_t>(height, 1) * std::max<std::size_t>(width, 1); }
  std::size_t size() const { return channels * pixels(); }

  /// "784", "3x32x32" or "64 tokens of 128".
  std::string text() const;

  auto operator<=>(const Shape&) const = default;
};

/// The most values that a sample of data may have.
inline constexpr std::size_t kMaxValuesInRow = std::size_t{1} << 24;

/// An image's, from "3x32x32". It refuses in words that name `what`.
Shape parse_image_shape(std::string_view text, std::string_view what);

}  // namespace lockstep
