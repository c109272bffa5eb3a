// Uncompressed BMP, for which neither Debian nor conda-forge has a small library.

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "core/range.hpp"
#include "data/image/codecs/codecs.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kBmpFileHeaderBytes = 14;
constexpr std::size_t kBmpInfoHeaderBytes = 40;

/// Little-endian, of up to 4 bytes.
std::uint32_t bmp_number(const EncodedImage& image, std::size_t place, std::size_t bytes) {
  if (place + bytes > image.bytes.size()) image.fail("it is cut short");
  std::uint32_t number = 0;
  std::memcpy(&number, image.data() + place, bytes);
  return number;
}

/// The bits of red, green, blue and alpha in a pixel, or in a palette's entry.
std::array<std::uint32_t, kRgba> bmp_masks(const EncodedImage& image, std::size_t header_bytes, std::size_t bits) {
  constexpr std::uint32_t kPlain = 0;
  constexpr std::uint32_t kBitFields = 3;
  const std::uint32_t compression = bmp_number(image, 30, 4);
  if (compression == kPlain && bits == 16) return {0x7c00, 0x3e0, 0x1f, 0};
  if (compression == kPlain) return {0xff0000, 0xff00, 0xff, 0};
  if (compression != kBitFields) image.fail("it is a compressed BMP, which lockstep does not read");
  const auto mask = [&](std::size_t index) {
    return bmp_number(image, kBmpFileHeaderBytes + kBmpInfoHeaderBytes + 4 * index, 4);
  };
  return {mask(0), mask(1), mask(2), header_bytes >= kBmpInfoHeaderBytes + 16 ? mask(3) : 0};
}

std::uint8_t masked_byte(std::uint32_t pixel, std::uint32_t mask) {
  if (mask == 0) return 255;
  const int shift = std::countr_zero(mask);
  return static_cast<std::uint8_t>(std::uint64_t{(pixel & mask) >> shift} * 255 / (mask >> shift));
}

}  // namespace

Picture decode_bmp(const EncodedImage& image) {
  const std::size_t start = bmp_number(image, 10, 4);
  const std::size_t header_bytes = bmp_number(image, kBmpFileHeaderBytes, 4);
  const std::int64_t height =
      static_cast<std::int32_t>(bmp_number(image, 22, 4));  // Negative if the top row comes first.
  const std::size_t bits = bmp_number(image, 28, 2);
  if (header_bytes < kBmpInfoHeaderBytes || std::ranges::count(std::array{1U, 4U, 8U, 16U, 24U, 32U}, bits) == 0)
    image.fail("it has no sound BMP header");
  const std::array masks = bmp_masks(image, header_bytes, bits);
  Picture picture = image.picture_of_size(std::abs(height), bmp_number(image, 18, 4));
  const std::size_t row_bytes = 4 * ceil_div(picture.width * bits, 32);
  if (start + picture.height * row_bytes > image.bytes.size()) image.fail("it is cut short");
  if (image.what == Decode::size_alone) return picture;

  picture.bytes.reserve(picture.height * picture.width * kRgba);
  for (std::size_t row = 0; row < picture.height; ++row) {
    const std::size_t row_start = start + (height < 0 ? row : picture.height - 1 - row) * row_bytes;
    for (std::size_t bit = 0; bit < picture.width * bits; bit += bits) {
      std::uint32_t pixel = bmp_number(image, row_start + bit / 8, ceil_div(bits, 8));
      if (bits <= 8) {
        const std::size_t index = pixel >> (8 - bits - bit % 8) & ((1U << bits) - 1);
        pixel = bmp_number(image, kBmpFileHeaderBytes + header_bytes + 4 * index, 3);
      }
      for (const std::uint32_t mask : masks) picture.bytes.push_back(masked_byte(pixel, mask));
    }
  }
  image.remove_alpha(picture.bytes);
  return picture;
}

}  // namespace lockstep
