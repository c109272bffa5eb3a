#include <algorithm>

#include "backend/cpu/cpu_backend_class.hpp"

namespace lockstep {
namespace {

// Over the samples.
ParallelLoop convolution_loop(ConstTensor input, Window window, ConstTensor output) {
  return {input.rows,
          ceil_div(output.columns * input.shape.channels * window.size * window.size, kMultiplyAddsPerCost)};
}

// oneDNN 2.6's gradients in bf16 are garbage for some images that are narrower than the window or the stride, and for
// some channel counts that do not fill its blocks.
bool suits_bf16(Window window, Shape input, Shape output) {
  constexpr std::size_t kBlockChannels = 16;
  constexpr std::size_t kMinPixelsToBeatWinograd = 64;  // A smaller image does not repay the rounding of its filters.
  return std::min(input.height, input.width) >= std::max(window.size, 2 * window.stride) &&
         input.channels % kBlockChannels == 0 && output.channels % kBlockChannels == 0 &&
         (input.pixels() >= kMinPixelsToBeatWinograd || !suits_winograd(window, input.channels, output.channels));
}

class FastestConvolver final : public Convolver {
 public:
  FastestConvolver(MatmulEngine& engine, std::unique_ptr<Convolver> bf16) : bf16_(std::move(bf16)) {
    if (!general_) general_ = make_plain_convolver(engine);
  }

  void compute(const op::Convolve& call) override { pick(call.window, call.input, call.output).compute(call); }
  void compute(const op::ConvolutionParameterGradients& call) override {
    pick(call.window, call.input, call.output_gradient).compute(call);
  }
  void compute(const op::ConvolutionInputGradient& call) override {
    pick(call.window, call.input_gradient, call.output_gradient).compute(call);
  }

 private:
  Convolver& pick(Window window, ConstTensor input, ConstTensor output) const {
    if (bf16_ && suits_bf16(window, input.shape, output.shape)) return *bf16_;
    return suits_winograd(window, input.shape.channels, output.shape.channels) ? *winograd_ : *general_;
  }

  std::unique_ptr<Convolver> bf16_;  ///< May be null.
  std::unique_ptr<Convolver> general_ = make_onednn_convolver(Storage::fp32);
  std::unique_ptr<Convolver> winograd_ = make_winograd_convolver();
};

}  // namespace

std::unique_ptr<Convolver> make_fastest_convolver(MatmulEngine& engine) {
  return std::make_unique<FastestConvolver>(engine, nullptr);
}

std::unique_ptr<Convolver> make_fastest_bf16_convolver(MatmulEngine& engine) {
  return std::make_unique<FastestConvolver>(engine, make_onednn_convolver(Storage::bf16));
}

// oneDNN's own ReLU would turn NaN into 0.
void CpuBackend::compute(const op::Convolve& call) {
  team_.run_members(convolution_loop(call.input, call.window, call.output), [&](Range samples, std::size_t member) {
    convolvers_[member]->compute(
        op::Convolve{call.input.part(samples), call.window, call.filters, Fused::nothing, call.output.part(samples)});
  });
  if (call.after == Fused::relu) compute(op::Activate{Activation::relu, call.output, call.output});
}

void CpuBackend::compute(const op::ConvolutionInputGradient& call) {
  team_.run_members(
      convolution_loop(call.input_gradient, call.window, call.output_gradient), [&](Range samples, std::size_t member) {
        convolvers_[member]->compute(op::ConvolutionInputGradient{
            call.window, call.weight, call.output_gradient.part(samples), call.input_gradient.part(samples)});
      });
}

// Each member sums over its own samples. The first may write in place, and the rest are then added in order.
void CpuBackend::compute(const op::ConvolutionParameterGradients& call) {
  const std::size_t outputs = call.output_gradient.shape.channels;
  const Matrix weight{call.gradients.weight, 1,
                      outputs * call.input.shape.channels * call.window.size * call.window.size};
  const Matrix bias{call.gradients.bias, 1, call.gradients.bias == nullptr ? 0 : outputs};
  if (call.input.rows == 0 && call.write == Write::replace) {
    for (const Matrix sums : {weight, bias}) std::ranges::fill(sums.values(), 0.0F);
  }
  for (std::vector<float>& sums : filter_gradients_) sums.clear();
  team_.run_members(convolution_loop(call.input, call.window, call.output_gradient),
                    [&](Range samples, std::size_t member) {
                      op::FilterView<float> own = call.gradients;
                      if (member > 0 || call.write == Write::add) {
                        std::vector<float>& sums = filter_gradients_[member];
                        sums.resize(weight.size() + bias.size());
                        own = {sums.data(), bias.data == nullptr ? nullptr : &sums[weight.size()]};
                      }
                      convolvers_[member]->compute(op::ConvolutionParameterGradients{
                          call.input.part(samples), call.window, call.output_gradient.part(samples), own});
                    });
  for (const std::vector<float>& sums : filter_gradients_) {
    if (sums.empty()) continue;
    compute(op::Add{weight, {sums.data(), weight.rows, weight.columns}, Fused::nothing, weight});
    compute(op::Add{bias, {sums.data() + weight.size(), bias.rows, bias.columns}, Fused::nothing, bias});
  }
}

}  // namespace lockstep
