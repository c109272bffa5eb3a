#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/range.hpp"
#include "data/image/picture.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kColours = 3;
constexpr int kFractionBits = 22;  // As Pillow has it, so that a pretrained model sees the bytes that it would there.

double triangle(double x) { return std::max(1 - std::abs(x), 0.0); }

// Keys' kernel, with a = -0.5.
double cubic(double x) {
  x = std::abs(x);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0;
}

/// The source pixels of one new pixel along an axis, and their weights in fixed point.
struct Taps {
  std::size_t first = 0;
  std::vector<std::int32_t> weights;

  std::uint8_t apply(const std::uint8_t* at_first, std::size_t step) const {
    std::int32_t sum = 1 << (kFractionBits - 1);
    for (std::size_t i = 0; i < weights.size(); ++i) sum += weights[i] * at_first[i * step];
    return static_cast<std::uint8_t>(std::clamp(sum >> kFractionBits, 0, 255));
  }
};

/// For the middle `kept` of the `scaled` pixels that `stored` become. A filter widens as it shrinks, against aliasing.
std::vector<Taps> taps_along(std::size_t stored, std::size_t scaled, std::size_t kept, bool is_bicubic) {
  const double scale = static_cast<double>(stored) / static_cast<double>(scaled);
  const double stretch = std::max(scale, 1.0);
  const double reach = (is_bicubic ? 2 : 1) * stretch;
  const double margin = std::nearbyint(static_cast<double>(scaled - kept) / 2);
  std::vector<Taps> all(kept);
  for (std::size_t pixel = 0; pixel < kept; ++pixel) {
    const double centre = (margin + static_cast<double>(pixel) + 0.5) * scale;
    const auto first = all[pixel].first = static_cast<std::size_t>(std::max(centre - reach + 0.5, 0.0));
    std::vector<double> weights;
    for (std::size_t at = first; at < std::min(static_cast<std::size_t>(std::floor(centre + reach + 0.5)), stored);
         ++at) {
      weights.push_back((is_bicubic ? cubic : triangle)((static_cast<double>(at) + 0.5 - centre) / stretch));
    }
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (const double weight : weights)
      all[pixel].weights.push_back(static_cast<std::int32_t>(std::lround(std::ldexp(weight / total, kFractionBits))));
  }
  return all;
}

std::vector<std::uint8_t> resample(const Picture& picture, std::span<const Taps> down, std::span<const Taps> across) {
  const std::size_t row_bytes = across.size() * kColours;
  const Range rows{down.front().first, down.back().first + down.back().weights.size()};
  std::vector<std::uint8_t> narrowed(rows.size() * row_bytes);
  for (std::uint8_t* target = narrowed.data(); target < narrowed.data() + narrowed.size();) {
    const std::uint8_t* const row =
        &picture.bytes[(rows.begin + (target - narrowed.data()) / row_bytes) * picture.width * kColours];
    for (const Taps& taps : across) {
      for (std::size_t colour = 0; colour < kColours; ++colour)
        *target++ = taps.apply(row + taps.first * kColours + colour, kColours);
    }
  }
  std::vector<std::uint8_t> result;
  result.reserve(down.size() * row_bytes);
  for (const Taps& taps : down) {
    for (std::size_t at = 0; at < row_bytes; ++at)
      result.push_back(taps.apply(&narrowed[(taps.first - rows.begin) * row_bytes + at], row_bytes));
  }
  return result;
}

// By ITU-R 601's weights, in 16 bits.
std::vector<std::uint8_t> to_grey(const std::vector<std::uint8_t>& rgb) {
  std::vector<std::uint8_t> grey;
  for (std::size_t at = 0; at < rgb.size(); at += kColours)
    grey.push_back(
        static_cast<std::uint8_t>((19595 * rgb[at] + 38470 * rgb[at + 1] + 7471 * rgb[at + 2] + 32768) >> 16));
  return grey;
}

}  // namespace

std::vector<std::uint8_t> fit_picture(const Picture& picture, const ImageEncoding& encoding) {
  const Shape shape = encoding.shape;
  std::size_t height =
      std::max(shape.height, static_cast<std::size_t>(static_cast<double>(shape.height) / encoding.kept_share));
  std::size_t width =
      std::max(shape.width, static_cast<std::size_t>(static_cast<double>(shape.width) / encoding.kept_share));
  if (!encoding.is_stretched) {  // The picture keeps its proportions, and just covers that.
    if (picture.width * height > width * picture.height) {
      width = picture.width * height / picture.height;
    } else {
      height = picture.height * width / picture.width;
    }
  }
  const bool fits = picture.height == shape.height && picture.width == shape.width && height == shape.height;
  const std::vector<std::uint8_t> rgb =
      fits ? picture.bytes
           : resample(picture, taps_along(picture.height, height, shape.height, encoding.is_bicubic),
                      taps_along(picture.width, width, shape.width, encoding.is_bicubic));
  return shape.channels == 1 ? to_grey(rgb) : rgb;
}

}  // namespace lockstep
