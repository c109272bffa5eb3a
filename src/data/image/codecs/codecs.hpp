#pragma once

// A decoder for each format, and what they share.

#include "data/image/picture.hpp"

namespace lockstep {

inline constexpr std::size_t kRgb = 3;
inline constexpr std::size_t kRgba = 4;

struct EncodedImage {
  std::string_view bytes;
  const std::string& name;
  Decode what;
  PixelRules rules;

  const unsigned char* data() const { return reinterpret_cast<const unsigned char*>(bytes.data()); }
  [[noreturn]] void fail(std::string_view cause) const { throw UndecodableImage(name, cause); }

  /// Without its bytes. It fails past the limit.
  Picture picture_of_size(std::size_t height, std::size_t width) const;

  /// Takes four bytes a pixel to three, in place.
  void remove_alpha(std::vector<std::uint8_t>& pixels) const;
};

/// `exif` is a JPEG file, or an EXIF block with or without its header.
Picture upright(Picture stored, std::string_view exif);

Picture decode_bmp(const EncodedImage& image);
Picture decode_gif(const EncodedImage& image);
Picture decode_jpeg(const EncodedImage& image);
Picture decode_png(const EncodedImage& image);
Picture decode_webp(const EncodedImage& image);

}  // namespace lockstep
