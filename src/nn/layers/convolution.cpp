#include "nn/initializers.hpp"
#include "nn/layer_draft.hpp"

namespace lockstep {
namespace {

class ConvLayer final : public Layer {
 public:
  explicit ConvLayer(Window window) : window_(window) {}

  void forward(const Pass& pass, const Tensors& tensors) const override {
    const op::FilterView<const float> filters{tensors.parameters[0].weight.data, tensors.bias().weight.data};
    pass.backend.run(op::Convolve{tensors.input(), window_, filters, tensors.after, tensors.output});
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    const ParameterView& filters = tensors.parameters[0];
    if (tensors.learns) {
      pass.backend.run(op::ConvolutionParameterGradients{tensors.input(),
                                                         window_,
                                                         tensors.output_gradient,
                                                         {filters.gradient.data, tensors.bias().gradient.data},
                                                         pass.write});
    }
    if (tensors.input_gradient().data == nullptr) return;
    pass.backend.run(
        op::ConvolutionInputGradient{window_, filters.weight.data, tensors.output_gradient, tensors.input_gradient()});
  }

 private:
  Window window_;
};

/// The input gradient of a convolution that runs from this layer's output to its input, with the same weights.
class TransposedConvLayer final : public Layer {
 public:
  explicit TransposedConvLayer(Window window) : window_(window) {}

  void forward(const Pass& pass, const Tensors& tensors) const override {
    pass.backend.run(
        op::ConvolutionInputGradient{window_, tensors.parameters[0].weight.data, tensors.input(), tensors.output});
    if (const float* const bias = tensors.bias().weight.data)
      pass.backend.run(op::AddBias{bias, tensors.output.tokens()});
  }

  void backward(const Pass& pass, const Tensors& tensors) const override {
    const ParameterView& filters = tensors.parameters[0];
    const ConstTensor gradient = tensors.output_gradient;
    if (tensors.learns)
      pass.backend.run(
          op::ConvolutionParameterGradients{gradient, window_, tensors.input(), {filters.gradient.data}, pass.write});
    if (float* const of_bias = tensors.bias().gradient.data)
      pass.backend.run(op::SumColumns{gradient.tokens(), of_bias, pass.write});
    if (tensors.input_gradient().data == nullptr) return;
    pass.backend.run(op::Convolve{gradient, window_, {filters.weight.data}, Fused::nothing, tensors.input_gradient()});
  }

 private:
  Window window_;
};

/// The filters are [first x second x size x size]. Returns how many weights that is.
std::size_t add_filters(LayerDraft& draft, std::size_t first, std::size_t second, std::size_t outputs,
                        const ConvOptions& options) {
  draft.require_size("the channels", outputs);
  const std::size_t fan_in = second * options.size * options.size;
  const LayerStart start{fan_in, first * fan_in, options.stddev};
  draft.parameter("weight", {first, second, options.size, options.size}, Role::matrix, start.weight());
  if (options.bias) draft.parameter("bias", {outputs}, Role::vector, start.bias());
  return start.weights;
}

}  // namespace

Value Builder::conv(std::string_view name, Value x, std::size_t channels, ConvOptions options) {
  LayerDraft draft(*this, name, fmt::format("conv, {0} of {1}x{1}", channels, options.size), {x});
  const Window window{options.size, options.stride, options.padding};
  Shape output = draft.windowed(x.shape, window);
  output.channels = channels;
  const std::size_t weights = add_filters(draft, channels, x.shape.channels, channels, options);
  return draft.finish(
      std::make_unique<ConvLayer>(window), output,
      {.backward_reads_input = draft.learns(), .can_apply_relu = true, .multiply_adds = weights * output.pixels()});
}

Value Builder::conv_transpose(std::string_view name, Value x, std::size_t channels, ConvOptions options) {
  LayerDraft draft(*this, name, fmt::format("transposed conv, {0} of {1}x{1}", channels, options.size), {x});
  const Window window{options.size, options.stride, options.padding};
  draft.require_image(x.shape);
  draft.require_window(window);
  const auto side = [&](std::size_t given) {
    const std::size_t padded = (given - 1) * window.stride + window.size;
    draft.require(padded > 2 * window.padding, "gets an image of {}, of which its padding leaves nothing",
                  x.shape.text());
    return padded - 2 * window.padding;
  };
  const Shape output{channels, side(x.shape.height), side(x.shape.width)};
  const std::size_t weights = add_filters(draft, x.shape.channels, channels, channels, options);
  return draft.finish(std::make_unique<TransposedConvLayer>(window), output,
                      {.backward_reads_input = draft.learns(), .multiply_adds = weights * x.shape.pixels()});
}

}  // namespace lockstep
