#include "data/image/augmentation.hpp"

#include <algorithm>
#include <vector>

#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {

ImageMove Augmentation::draw(RandomKey key) const {
  const auto shift = [&](std::uint64_t index) {
    return static_cast<std::int32_t>(key.bits(index) % (2 * max_shift + 1)) - static_cast<std::int32_t>(max_shift);
  };
  return {shift(1), shift(2), flips && key.bits(0) % 2 == 1 ? 1U : 0U};
}

void apply_move(ImageMove move, Shape shape, std::span<float> image) {
  thread_local std::vector<float> original;
  original.assign(image.begin(), image.end());
  std::ranges::fill(image, 0.0F);
  const auto height = static_cast<std::uint32_t>(shape.height);
  const auto width = static_cast<std::uint32_t>(shape.width);
  for (std::uint32_t row = 0; row < height; ++row) {
    for (std::uint32_t column = 0; column < width; ++column) {
      const std::uint32_t source = move.source(row, column, height, width);
      if (source == ImageMove::kOutside) continue;
      for (std::size_t channel = 0; channel < shape.channels; ++channel) {
        image[(row * shape.width + column) * shape.channels + channel] = original[source * shape.channels + channel];
      }
    }
  }
}

Augmentation parse_augmentation(std::span<const std::string> words) {
  constexpr std::size_t kMaxShift = 1024;
  Augmentation augmentation;
  for (const std::string& word : words) {
    const std::string lower = lower_case(word);
    const std::vector<std::string_view> parts = split(lower, ':');
    if (lower == "flip") {
      augmentation.flips = true;
    } else if (parts.size() == 2 && parts[0] == "crop") {
      augmentation.max_shift = parse_count(parts[1], "crop in --augment");
      if (augmentation.max_shift > kMaxShift) refuse("--augment has {}; the limit is {} pixels", word, kMaxShift);
    } else {
      refuse("--augment has '{}'; it takes flip and crop:N, as in flip,crop:4", word);
    }
  }
  return augmentation;
}

}  // namespace lockstep
