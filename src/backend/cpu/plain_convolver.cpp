#include <algorithm>
#include <vector>

#include "backend/cpu/convolver.hpp"

namespace lockstep {
namespace {

/// A run of the output's pixels, counted over all samples, whose windows are the rows of a matrix.
struct Patches {
  Window window;
  Shape input;
  Shape output;
  Range pixels;

  std::size_t columns() const { return input.channels * window.size * window.size; }

  /// Calls `visit(place in the matrix, place in the input)` for all but the padding. A row is in the filters' order.
  template <class Visit>
  void for_each(const Visit& visit) const {
    const std::size_t area = window.size * window.size;
    for (std::size_t pixel = pixels.begin; pixel < pixels.end; ++pixel) {
      const std::size_t row_start = (pixel - pixels.begin) * columns();
      const std::size_t image_start = pixel / output.pixels() * input.size();
      window.for_each_pixel(input, pixel / output.width % output.height, pixel % output.width,
                            [&](std::size_t place, std::size_t source) {
                              for (std::size_t channel = 0; channel < input.channels; ++channel)
                                visit(row_start + channel * area + place,
                                      image_start + source * input.channels + channel);
                            });
    }
  }
};

class PlainConvolver final : public Convolver {
 public:
  explicit PlainConvolver(MatmulEngine& engine) : engine_(engine) {}

  void compute(const op::Convolve& call) override {
    const std::size_t outputs = call.output.shape.channels;
    for_each_block(call.window, call.input, call.output, [&](const Patches& patches) {
      float* const result = call.output.data + patches.pixels.begin * outputs;
      const bool has_bias = call.filters.bias != nullptr;
      for (std::size_t row = 0; has_bias && row < patches.pixels.size(); ++row)
        std::copy_n(call.filters.bias, outputs, result + row * outputs);
      engine_.multiply({patches.pixels.size(),
                        outputs,
                        patches.columns(),
                        unfold(patches, call.input.data),
                        {call.filters.weight, patches.columns(), true},
                        result,
                        outputs,
                        has_bias});
    });
  }

  void compute(const op::ConvolutionParameterGradients& call) override {
    const std::size_t outputs = call.output_gradient.shape.channels;
    float* const bias = call.gradients.bias;
    if (bias != nullptr) std::fill_n(bias, outputs, 0.0F);
    for_each_block(call.window, call.input, call.output_gradient, [&](const Patches& patches) {
      const float* const gradient = call.output_gradient.data + patches.pixels.begin * outputs;
      engine_.multiply({outputs,
                        patches.columns(),
                        patches.pixels.size(),
                        {gradient, outputs, true},
                        unfold(patches, call.input.data),
                        call.gradients.weight,
                        patches.columns(),
                        patches.pixels.begin > 0});
      for (std::size_t row = 0; bias != nullptr && row < patches.pixels.size(); ++row)
        std::transform(bias, bias + outputs, gradient + row * outputs, bias, std::plus<>());
    });
  }

  void compute(const op::ConvolutionInputGradient& call) override {
    const std::size_t outputs = call.output_gradient.shape.channels;
    std::ranges::fill(call.input_gradient.values(), 0.0F);
    for_each_block(call.window, call.input_gradient, call.output_gradient, [&](const Patches& patches) {
      engine_.multiply({patches.pixels.size(),
                        patches.columns(),
                        outputs,
                        {call.output_gradient.data + patches.pixels.begin * outputs, outputs},
                        {call.weight, patches.columns()},
                        matrix_.data(),
                        patches.columns()});
      patches.for_each(
          [&](std::size_t place, std::size_t source) { call.input_gradient.data[source] += matrix_[place]; });
    });
  }

 private:
  template <class Body>
  void for_each_block(Window window, ConstTensor input, ConstTensor output, const Body& body) {
    constexpr std::size_t kBlockPixels = 256;
    for_each_run(output.rows * output.shape.pixels(), kBlockPixels, [&](Range pixels) {
      const Patches patches{window, input.shape, output.shape, pixels};
      matrix_.assign(pixels.size() * patches.columns(), 0);
      body(patches);
    });
  }

  Factor unfold(const Patches& patches, const float* input) {
    patches.for_each([&](std::size_t place, std::size_t source) { matrix_[place] = input[source]; });
    return {matrix_.data(), patches.columns()};
  }

  MatmulEngine& engine_;
  std::vector<float> matrix_;
};

}  // namespace

std::unique_ptr<Convolver> make_plain_convolver(MatmulEngine& engine) {
  return std::make_unique<PlainConvolver>(engine);
}

}  // namespace lockstep
