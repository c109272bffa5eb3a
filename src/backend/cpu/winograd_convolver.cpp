// A 3x3 convolution as 16 matmuls, one for each point of Winograd's transform, with 4/9 of the multiplications.
// Tiles and channels go in blocks that stay in the cache between their transform and their use.

#include <algorithm>
#include <array>

#include "backend/cpu/convolver.hpp"
#include "backend/cpu/simd/kernels.hpp"
#include "backend/cpu/transpose.hpp"
#include "backend/cpu/winograd_transforms.hpp"
#include "core/memory.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kPoints = 16;
constexpr std::size_t kTaps = 9;
constexpr std::size_t kBlockChannels = 64;

/// A matrix for each point of the transform.
struct PointMatrices {
  float* data = nullptr;
  std::size_t rows = 0;
  std::size_t columns = 0;

  // The gap keeps the matrices out of each other's cache sets.
  static std::size_t stride_for(std::size_t rows, std::size_t columns) { return rows * columns + kCacheLineFloats; }
  static std::size_t max_floats(std::size_t rows) { return kPoints * stride_for(rows, kBlockChannels); }

  float* matrix(std::size_t point) const { return data + point * stride_for(rows, columns); }
  auto row(std::size_t index) const {
    return [start = data + index * columns, step = stride_for(rows, columns)](std::size_t point) {
      return start + point * step;
    };
  }
};

/// Calls `visit(tile within the run, pixels)` with a square of `Side` pixels around each tile of 2x2.
/// `outside` stands in for those beyond the image.
template <std::size_t Side, class T, class Visit>
void for_each_tile(TensorView<T> images, Range tiles, Range channels, T* outside, const Visit& visit) {
  constexpr std::size_t kMargin = (Side - 2) / 2;
  const Shape shape = images.shape;
  const std::size_t across = ceil_div(shape.width, 2);
  const std::size_t down = ceil_div(shape.height, 2);
  for (std::size_t tile = tiles.begin; tile < tiles.end; ++tile) {
    T* const image = images.row(tile / across / down) + channels.begin;
    const std::size_t top = tile / across % down * 2 - kMargin;  // It may wrap round, like `left`.
    const std::size_t left = tile % across * 2 - kMargin;
    std::array<T*, Side * Side> pixels;
#pragma GCC unroll 16
    for (std::size_t place = 0; place < pixels.size(); ++place) {
      const std::size_t y = top + place / Side;
      const std::size_t x = left + place % Side;
      pixels[place] = y < shape.height && x < shape.width ? image + (y * shape.width + x) * shape.channels : outside;
    }
    visit(tile - tiles.begin, [&](std::size_t place) { return pixels[place]; });
  }
}

/// How one call is cut up. It makes `outputs` channels from `inputs`, whichever way it runs.
struct Blocks {
  Blocks(ConstTensor from, Shape to)
      : inputs(from.shape.channels),
        outputs(to.channels),
        tiles(from.rows * ceil_div(to.height, 2) * ceil_div(to.width, 2)) {
    // Filters that do not stay in the cache should serve many tiles each time that they are fetched.
    const std::size_t maximum = inputs * outputs <= 2 * kBlockChannels * kBlockChannels ? 48 : 132;
    tiles_at_once = round_up(ceil_div(tiles, ceil_div(tiles, maximum)), kTileRows);
  }

  /// With one run of tiles, each block of filters is used at once, and the next takes its place.
  std::size_t filter_slot(Range in, Range out) const {
    return tiles <= tiles_at_once
               ? 0
               : out.begin / kBlockChannels * ceil_div(inputs, kBlockChannels) + in.begin / kBlockChannels;
  }

  std::size_t inputs;
  std::size_t outputs;
  std::size_t tiles;
  std::size_t tiles_at_once;
};

class WinogradConvolver final : public Convolver {
 public:
  void compute(const op::Convolve& call) override {
    const std::size_t filter_floats = call.input.shape.channels * kTaps;
    convolve(call.input, call.filters.bias, call.output, [&](Range in, Range out, PointMatrices filters) {
      transpose(call.filters.weight + out.begin * filter_floats + in.begin * kTaps, filter_floats, out.size(),
                in.size() * kTaps, taps(), out.size());
      for (std::size_t i = 0; i < in.size(); ++i) {
        const auto from = [&](std::size_t tap) { return taps() + (i * kTaps + tap) * out.size(); };
        winograd::transform<winograd::of_filter, 3>(out.size(), from, filters.row(i));
      }
    });
  }

  // A convolution too, with the filters turned round and their two kinds of channel swapped.
  void compute(const op::ConvolutionInputGradient& call) override {
    const std::size_t filter_floats = call.input_gradient.shape.channels * kTaps;
    convolve(call.output_gradient, nullptr, call.input_gradient, [&](Range in, Range out, PointMatrices filters) {
      for (std::size_t i = 0; i < in.size(); ++i) {
        transpose(call.weight + (in.begin + i) * filter_floats + out.begin * kTaps, kTaps, out.size(), kTaps, taps(),
                  out.size());
        const auto from = [&](std::size_t tap) { return taps() + (kTaps - 1 - tap) * out.size(); };
        winograd::transform<winograd::of_filter, 3>(out.size(), from, filters.row(i));
      }
    });
  }

  void compute(const op::ConvolutionParameterGradients& call) override {
    const Blocks blocks(call.input, call.output_gradient.shape);
    if (call.gradients.bias != nullptr) std::fill_n(call.gradients.bias, blocks.outputs, 0.0F);
    for_each_block(blocks, call.input, [&](Range tiles, Range out, PointMatrices gradients) {
      for_each_tile<2>(call.output_gradient, tiles, out, kZeros.data(), [&](std::size_t tile, const auto& pixels) {
        winograd::transform<winograd::of_output_gradient, 2>(out.size(), pixels, gradients.row(tile));
        if (call.gradients.bias != nullptr)
          add(gradients.row(tile)(kPointOfAll), out.size(), call.gradients.bias + out.begin);
      });
      for_each_run(blocks.inputs, kBlockChannels, [&](Range in) {
        const PointMatrices sums = filter_matrices(blocks, in, out);
        multiply(input_matrices(blocks, tiles, in), Left::transposed, gradients, sums, tiles.begin > 0);
        if (tiles.end == blocks.tiles)
          write_filters(sums, call.gradients.weight + (out.begin * blocks.inputs + in.begin) * kTaps,
                        blocks.inputs * kTaps);
      });
    });
  }

 private:
  enum class Left { plain, transposed };

  /// It counts once in each of a tile's four outputs, so a bias can go through it.
  static constexpr std::size_t kPointOfAll = 5;
  static constexpr std::array<float, kBlockChannels> kZeros{};

  static void add(const float* values, std::size_t count, float* sums) {
#pragma omp simd
    for (std::size_t at = 0; at < count; ++at) sums[at] += values[at];
  }

  /// `transform_filters(in, out, matrices)` fills in a block.
  template <class TransformFilters>
  void convolve(ConstTensor input, const float* bias, Tensor output, const TransformFilters& transform_filters) {
    const Blocks blocks(input, output.shape);
    for_each_block(blocks, input, [&](Range tiles, Range out, PointMatrices sums) {
      for_each_run(blocks.inputs, kBlockChannels, [&](Range in) {
        const PointMatrices filters = filter_matrices(blocks, in, out);
        if (tiles.begin == 0) transform_filters(in, out, filters);
        multiply(input_matrices(blocks, tiles, in), Left::plain, filters, sums, in.begin > 0);
      });
      std::array<float, kBlockChannels> unwanted;
      for_each_tile<2>(output, tiles, out, unwanted.data(), [&](std::size_t tile, const auto& pixels) {
        if (bias != nullptr) add(bias + out.begin, out.size(), sums.row(tile)(kPointOfAll));
        winograd::transform<winograd::to_output, 4>(out.size(), sums.row(tile), pixels);
      });
    });
  }

  /// Transforms a run of the input's tiles, and then calls `body(tiles, a block of outputs, room for their sums)`.
  template <class Body>
  void for_each_block(const Blocks& blocks, ConstTensor input, const Body& body) {
    const std::size_t floats = PointMatrices::max_floats(blocks.tiles_at_once);
    grow(inputs_, ceil_div(blocks.inputs, kBlockChannels) * floats * sizeof(float));
    grow(outputs_, floats * sizeof(float));
    const std::size_t filter_slots = blocks.filter_slot({blocks.inputs - 1}, {blocks.outputs - 1}) + 1;
    grow(filters_, filter_slots * PointMatrices::max_floats(kBlockChannels) * sizeof(float));
    for_each_run(blocks.tiles, blocks.tiles_at_once, [&](Range tiles) {
      for_each_run(blocks.inputs, kBlockChannels, [&](Range in) {
        const PointMatrices matrices = input_matrices(blocks, tiles, in);
        for_each_tile<4>(input, tiles, in, kZeros.data(), [&](std::size_t tile, const auto& pixels) {
          winograd::transform<winograd::of_input, 4>(in.size(), pixels, matrices.row(tile));
        });
      });
      for_each_run(blocks.outputs, kBlockChannels, [&](Range out) {
        body(tiles, out, PointMatrices{outputs_.floats().data(), tiles.size(), out.size()});
      });
    });
  }

  void multiply(PointMatrices left, Left how, PointMatrices right, PointMatrices result, bool accumulate) const {
    for (std::size_t point = 0; point < kPoints; ++point) {
      const std::size_t next = (point + 1) % kPoints;
      kernels_.multiply_block({.rows = result.rows,
                               .columns = result.columns,
                               .depth = right.rows,
                               .left = {left.matrix(point), left.columns, how == Left::transposed},
                               .right = right.matrix(point),
                               .right_stride = right.columns,
                               .panel_stride = kernels_.panel_columns,
                               .result = result.matrix(point),
                               .result_stride = result.columns,
                               .accumulate = accumulate,
                               .upcoming_right = {right.matrix(next), right.rows, right.columns, right.columns}});
    }
  }

  void write_filters(PointMatrices sums, float* target, std::size_t filter_floats) {
    for (std::size_t i = 0; i < sums.rows; ++i) {
      const auto to = [&](std::size_t tap) { return taps() + (i * kTaps + tap) * sums.columns; };
      winograd::transform<winograd::to_filter_gradient, 4>(sums.columns, sums.row(i), to);
    }
    for_each_run(sums.columns, 8, [&](Range out) {
      transpose(taps() + out.begin, sums.columns, sums.rows * kTaps, out.size(), target + out.begin * filter_floats,
                filter_floats);
    });
  }

  PointMatrices input_matrices(const Blocks& blocks, Range tiles, Range in) const {
    return {&inputs_.floats()[in.begin / kBlockChannels * PointMatrices::max_floats(blocks.tiles_at_once)],
            tiles.size(), in.size()};
  }

  PointMatrices filter_matrices(const Blocks& blocks, Range in, Range out) const {
    return {&filters_.floats()[blocks.filter_slot(in, out) * PointMatrices::max_floats(kBlockChannels)], in.size(),
            out.size()};
  }

  float* taps() const { return taps_.floats().data(); }

  SimdKernels kernels_ = best_simd_kernels();
  Buffer inputs_;
  Buffer outputs_;
  Buffer filters_;
  Buffer taps_ = allocate_host(kTaps * kBlockChannels * kBlockChannels * sizeof(float));
};

}  // namespace

bool suits_winograd(Window window, std::size_t inputs, std::size_t outputs) {
  return window == Window{3, 1, 1} && inputs % kCacheLineFloats == 0 && outputs % kCacheLineFloats == 0;
}

std::unique_ptr<Convolver> make_winograd_convolver() { return std::make_unique<WinogradConvolver>(); }

}  // namespace lockstep
