#pragma once

#include <compare>
#include <cstddef>
#include <string>
#include <string_view>

namespace lockstep {

/// Of one sample: a row of features, or an image. In memory an image's channels come last.
struct Shape {
  std::size_t channels = 0;  ///< Or a row's features.
  std::size_t height = 0;    ///< 0 for a row, like `width`.
  std::size_t width = 0;

  bool is_image() const { return height > 0; }
  std::size_t pixels() const { return is_image() ? height * width : 1; }
  std::size_t size() const { return channels * pixels(); }

  /// "784" or "3x32x32".
  std::string text() const;

  auto operator<=>(const Shape&) const = default;
};

/// The most values that a sample of data may have.
inline constexpr std::size_t kMostValuesInRow = std::size_t{1} << 24;

/// An image's, from "3x32x32". It refuses in words that name `what`.
Shape parse_image_shape(std::string_view text, std::string_view what);

}  // namespace lockstep
