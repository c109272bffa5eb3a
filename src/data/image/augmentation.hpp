#pragma once

#include <span>
#include <string>

#include "core/shape.hpp"
#include "kernels/image_move.hpp"
#include "kernels/random.hpp"

namespace lockstep {

/// What `--augment` does to each training image.
struct Augmentation {
  bool flips = false;
  std::size_t max_shift = 0;  ///< In pixels, each way. What comes into view is 0.

  bool does_anything() const { return flips || max_shift > 0; }

  /// `key` is that image's own.
  ImageMove draw(RandomKey key) const;
};

/// Mirrors and shifts an image in place.
void apply_move(ImageMove move, Shape shape, std::span<float> image);

Augmentation parse_augmentation(std::span<const std::string> words);

}  // namespace lockstep
