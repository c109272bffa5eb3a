#include "data/image/augmentation.hpp"

#include <algorithm>
#include <vector>

#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {

void Augmentation::apply(RandomKey key, Shape shape, std::span<float> image) const {
  const bool mirrors = flips && key.bits(0) % 2 == 1;
  // A shift up or to the left wraps round, and so does a place outside the image.
  const std::size_t down = key.bits(1) % (2 * most_shift + 1) - most_shift;
  const std::size_t across = key.bits(2) % (2 * most_shift + 1) - most_shift;
  thread_local std::vector<float> original;
  original.assign(image.begin(), image.end());
  std::ranges::fill(image, 0.0F);
  for (std::size_t row = 0; row < shape.height; ++row) {
    for (std::size_t column = 0; row + down < shape.height && column < shape.width; ++column) {
      const std::size_t source = (mirrors ? shape.width - 1 - column : column) + across;
      if (source >= shape.width) continue;
      for (std::size_t channel = 0; channel < shape.channels; ++channel) {
        image[(row * shape.width + column) * shape.channels + channel] =
            original[((row + down) * shape.width + source) * shape.channels + channel];
      }
    }
  }
}

Augmentation parse_augmentation(std::span<const std::string> words) {
  constexpr std::size_t kMostShift = 1024;
  Augmentation augmentation;
  for (const std::string& word : words) {
    const std::string lower = lower_case(word);
    const std::vector<std::string_view> parts = split(lower, ':');
    if (lower == "flip") {
      augmentation.flips = true;
    } else if (parts.size() == 2 && parts[0] == "crop") {
      augmentation.most_shift = parse_count(parts[1], "crop in --augment");
      if (augmentation.most_shift > kMostShift) refuse("--augment has {}; the limit is {} pixels", word, kMostShift);
    } else {
      refuse("--augment has '{}'; it takes flip and crop:N, as in flip,crop:4", word);
    }
  }
  return augmentation;
}

}  // namespace lockstep
