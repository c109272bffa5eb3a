#pragma once

// The GPU's pools, and what turns a convolution into a matmul. An item is a pack of one pixel's channels, unless a
// kernel says otherwise.

#include "kernels/element_kernels.hpp"
#include "kernels/image_move.hpp"

namespace lockstep {

/// How the windows of a layer's output lie on its input.
struct WindowGrid {
  unsigned size, stride, padding;
  unsigned height, width;
  unsigned output_height, output_width;

  static constexpr std::size_t kNowhere = ~std::size_t{0};

  /// The input's pixel at a place of an output pixel's window, or `kNowhere` for padding. Pixels count over all
  /// samples.
  LOCKSTEP_HOST_DEVICE std::size_t input_pixel(std::size_t output_pixel, unsigned place) const {
    const std::size_t sample = output_pixel / (std::size_t{output_height} * output_width);
    const auto within = static_cast<unsigned>(output_pixel - sample * output_height * output_width);
    const unsigned y = within / output_width * stride + place / size - padding;  // It wraps round in the padding.
    const unsigned x = within % output_width * stride + place % size - padding;
    return y < height && x < width ? (sample * height + y) * width + x : kNowhere;
  }

  /// Calls `visit(output pixel, place)` for each window that holds a pixel of the input.
  template <class Visit>
  LOCKSTEP_HOST_DEVICE void for_each_window(std::size_t pixel, const Visit& visit) const {
    const std::size_t sample = pixel / (std::size_t{height} * width);
    const auto within = static_cast<unsigned>(pixel - sample * height * width);
    const unsigned y = within / width + padding;
    const unsigned x = within % width + padding;
    for (unsigned down = y % stride; down < size && down <= y; down += stride) {
      for (unsigned across = x % stride; across < size && across <= x; across += stride) {
        const unsigned row = (y - down) / stride;
        const unsigned column = (x - across) / stride;
        if (row >= output_height || column >= output_width) continue;
        visit((sample * output_height + row) * output_width + column, down * size + across);
      }
    }
  }
};

/// Moves images that came as bytes, and normalises them. An item is a pack of a whole image.
struct UnpackImagesKernel : ThreadPerItem {
  const std::uint8_t* bytes;
  const ImageMove* moves;
  unsigned height, width, channels;
  const float* means;
  const float* stddevs;
  unsigned period;  ///< After which those two repeat.
  Out output;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    const unsigned size = height * width * channels;
    const RowPack at(item, size);
    const ImageMove move = moves[at.row];
    output.store(
        at.in_matrix, make_pack([&](unsigned i) {
          const unsigned place = static_cast<unsigned>(at.in_row.first) + (i < at.in_row.count ? i : 0);
          const std::uint32_t pixel = move.source(place / channels / width, place / channels % width, height, width);
          const float value = pixel == ImageMove::kOutside
                                  ? 0.0F
                                  : static_cast<float>(bytes[at.row * size + pixel * channels + place % channels]);
          return (value - means[place % period]) / stddevs[place % period];
        }));
  }
};

/// im2col: a row for each pixel of the output, which has its window's pixels side by side.
struct UnfoldKernel : ThreadPerItem {
  WindowGrid grid;
  In input;
  std::size_t channels;
  Out windows;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    const RowPack at(item, channels);
    const unsigned places = grid.size * grid.size;
    const std::size_t pixel = grid.input_pixel(at.row / places, static_cast<unsigned>(at.row % places));
    windows.store(at.in_matrix, pixel == WindowGrid::kNowhere ? Pack{} : input.load(at.in_row + pixel * channels));
  }
};

/// The gradient of unfolding: it adds each window's values back into the image.
struct FoldKernel : ThreadPerItem {
  WindowGrid grid;
  In windows;
  std::size_t channels;
  Out input_gradient;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    const RowPack at(item, channels);
    Pack sum{};
    grid.for_each_window(at.row, [&](std::size_t pixel, unsigned place) {
      sum = sum + windows.load(at.in_row + (pixel * grid.size * grid.size + place) * channels);
    });
    input_gradient.store(at.in_matrix, sum);
  }
};

struct MaxPoolKernel : ThreadPerItem {
  WindowGrid grid;
  In input;
  std::size_t channels;
  bool applies_relu;
  Out output;
  float* winners;  ///< Integers, whose bits a pack keeps.

  PackAccess access() const { return access_for(channels, {input, output}, {winners}); }

  template <class Packs>
  LOCKSTEP_HOST_DEVICE void operator()(const Packs& packs, std::size_t item) const {
    const RowPack at(item, channels);
    Pack best{};
    Pack places{};
    bool is_first = true;
    for (unsigned place = 0; place < grid.size * grid.size; ++place) {
      const std::size_t pixel = grid.input_pixel(at.row, place);
      if (pixel == WindowGrid::kNowhere) continue;
      const Pack values = packs.load(input, at.in_row + pixel * channels);
      for (unsigned i = 0; i < kPack; ++i) {
        if (!is_first && !(values[i] > best[i]) && !std::isnan(values[i])) continue;
        best.values[i] = values[i];
        places.values[i] = float_of_bits(place);
      }
      is_first = false;
    }
    packs.store(output, at.in_matrix, relu_if(applies_relu, best));
    packs.store(winners, at.in_matrix, places);
  }
};

struct MaxPoolGradientKernel : ThreadPerItem {
  WindowGrid grid;
  const float* winners;
  In output_gradient;
  std::size_t channels;
  Out input_gradient;

  PackAccess access() const { return access_for(channels, {output_gradient, input_gradient}, {winners}); }

  template <class Packs>
  LOCKSTEP_HOST_DEVICE void operator()(const Packs& packs, std::size_t item) const {
    const RowPack at(item, channels);
    Pack sum{};
    grid.for_each_window(at.row, [&](std::size_t pixel, unsigned place) {
      const Pack places = packs.load(winners, at.in_row + pixel * channels);
      const Pack shares = packs.load(output_gradient, at.in_row + pixel * channels);
      sum = sum + make_pack([&](unsigned i) { return bits_of_float(places[i]) == place ? shares[i] : 0.0F; });
    });
    packs.store(input_gradient, at.in_matrix, sum);
  }
};

struct AveragePoolKernel : ThreadPerItem {
  In input;
  std::size_t pixels;
  std::size_t channels;
  Out output;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    const RowPack at(item, channels);
    Pack sum{};
    for (std::size_t pixel = at.row * pixels; pixel < (at.row + 1) * pixels; ++pixel) {
      sum = sum + input.load(at.in_row + pixel * channels);
    }
    output.store(at.in_matrix, sum * (1 / static_cast<float>(pixels)));
  }
};

struct AveragePoolGradientKernel : ThreadPerItem {
  In output_gradient;
  std::size_t pixels;
  std::size_t channels;
  Out input_gradient;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t item) const {
    const RowPack at(item, channels);
    const Pack gradient = output_gradient.load(at.in_row + at.row / pixels * channels);
    input_gradient.store(at.in_matrix, gradient * (1 / static_cast<float>(pixels)));
  }
};

}  // namespace lockstep
