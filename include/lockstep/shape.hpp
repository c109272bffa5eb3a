#pragma once

#include <algorithm>
#include <compare>
#include <cstddef>
#include <string>

namespace lockstep {

/// The shape of one sample: a row `{784}`, an image `{3, 32, 32}`, or `Shape::sequence(197, 768)`.
struct Shape {
  std::size_t channels = 0;  ///< Or the features of a row or a token.
  std::size_t height = 0;    ///< Or a sequence's tokens. 0 for a row.
  std::size_t width = 0;     ///< 0 for all but an image.

  static constexpr Shape sequence(std::size_t tokens, std::size_t features) { return {features, tokens}; }

  bool is_image() const { return width > 0; }
  bool is_sequence() const { return height > 0 && width == 0; }
  /// An image's pixels, a sequence's tokens, or 1 for a row.
  std::size_t pixels() const { return std::max<std::size_t>(height, 1) * std::max<std::size_t>(width, 1); }
  std::size_t size() const { return channels * pixels(); }

  /// "784", "3x32x32" or "64 tokens of 128".
  std::string text() const;

  auto operator<=>(const Shape&) const = default;
};

}  // namespace lockstep
