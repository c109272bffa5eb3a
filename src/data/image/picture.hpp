#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "data/encoding.hpp"

namespace lockstep {

inline constexpr std::size_t kMostPixels = 100'000'000;

/// Red, green and blue bytes, row by row.
struct Picture {
  std::size_t height = 0;
  std::size_t width = 0;
  std::vector<std::uint8_t> bytes;
};

enum class Decode { size_alone, pixels };

/// Of a PNG or JPEG file, whatever its name says, turned upright by its EXIF. Transparency is dropped, and 16 bits keep
/// their high byte. Every failure is a refusal that names the file, as is a size past `kMostPixels`.
Picture decode_picture(std::string_view file, const std::string& name, Decode what);

/// Scales the shorter side, antialiased, and takes the centre, as torchvision does with Pillow. One channel is grey.
std::vector<std::uint8_t> fit_picture(const Picture& picture, const ImageEncoding& encoding);

}  // namespace lockstep
