#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.hpp"
#include "data/encoding.hpp"

namespace lockstep {

inline constexpr std::size_t kMaxPixels = 100'000'000;

/// Red, green and blue bytes, row by row.
struct Picture {
  std::size_t height = 0;
  std::size_t width = 0;
  std::vector<std::uint8_t> bytes;
  std::size_t significant_bits = 0;  ///< Of a 16-bit file: enough for its largest value, and at least 8.
};

enum class Decode {
  size_alone,
  check,  ///< Meets every fault that `pixels` would, but may give a smaller picture.
  pixels,
};

/// How a file's values become those bytes.
struct PixelRules {
  bool drops_alpha = false;  ///< Otherwise it is laid on mid-grey, against which both dark and light strokes show.
  std::size_t significant_bits = 16;  ///< Of 16-bit values. Larger ones are white.
};

/// A file that was read whole, and cannot be decoded.
class UndecodableImage : public Error {
 public:
  UndecodableImage(const std::string& name, std::string_view cause)
      : Error(FailureKind::input, printable(fmt::format("{} is not a sound image: {}", name, cause))) {}
};

/// Of a file in one of `kImageFormats`, whatever its name says, turned upright by its EXIF. Of an animation, the first
/// frame. Throws `UndecodableImage`, also for a size past `kMaxPixels`.
Picture decode_picture(std::string_view file, const std::string& name, Decode what, PixelRules rules = {});

/// Scales the shorter side, antialiased, and takes the centre, as torchvision does with Pillow. One channel is grey.
std::vector<std::uint8_t> fit_picture(const Picture& picture, const ImageEncoding& encoding);

}  // namespace lockstep
