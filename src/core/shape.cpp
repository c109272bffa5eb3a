#include "core/shape.hpp"

#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {

std::string Shape::text() const {
  if (is_sequence()) return fmt::format("{} of {}", format_count(height, "token"), channels);

  return is_image() ? fmt::format("{}x{}x{}", channels, height, width) : fmt::to_string(channels);
}

std::vector<std::size_t> axes_of(Shape shape) {
  if (shape.is_image()) return {shape.channels, shape.height, shape.width};
  return shape.is_sequence() ? std::vector{shape.height, shape.channels} : std::vector{shape.channels};
}

Shape parse_image_shape(std::string_view text, std::string_view what) {
  const std::string lower = lower_case(text);
  const std::vector<std::string_view> sizes = split(lower, 'x');
  if (sizes.size() != 3) refuse("{} takes channels, height and width, as in 3x32x32, not '{}'", what, text);
  const Shape shape{parse_count(sizes[0], what), parse_count(sizes[1], what), parse_count(sizes[2], what)};
  const double values =
      static_cast<double>(shape.channels) * static_cast<double>(shape.height) * static_cast<double>(shape.width);
  if (values == 0 || values > kMaxValuesInRow)
    refuse("{} is {}; an image has from 1 to {} values", what, text, format_count(kMaxValuesInRow));
  return shape;
}

}  // namespace lockstep
