// A convolution is cuDNN's if it can be, and else a matmul over its unfolded windows.

#include "backend/cuda/matmul.hpp"
#include "backend/cuda/operations.hpp"
#include "backend/cuda/trial.hpp"
#include "backend/cuda/window_grid.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kMaxUnfoldedValues = std::size_t{1} << 26;

Matrix writable(ConstMatrix matrix) {
  return {const_cast<float*>(matrix.data), matrix.rows, matrix.columns, matrix.storage};
}

/// The three tensors of a convolution or of one of its gradients. `result` says which of them is written.
struct ConvolutionTensors {
  using Result = CudnnConvolution::Result;

  Result result;
  Window window;
  ConstTensor input;
  ConstMatrix filters;  ///< [outputs x (size x size x inputs)]
  ConstTensor output;

  Matrix written() const {
    return writable(result == Result::output           ? output.tokens()
                    : result == Result::input_gradient ? input.tokens()
                                                       : filters);
  }
};

void convolve_plainly(CudaContext& context, const ConvolutionTensors& all) {
  using enum CudnnConvolution::Result;
  const CudaContext::ScratchScope whole(context);
  const WindowGrid grid = grid_of(all.window, all.input.shape, all.output.shape);
  const std::size_t channels = all.input.shape.channels;
  const std::size_t pixels = all.output.shape.pixels();
  const std::size_t at_once =
      std::clamp<std::size_t>(kMaxUnfoldedValues / (pixels * all.filters.columns), 1, all.input.rows);
  const Matrix unfolded = context.scratch(at_once * pixels, all.filters.columns, all.filters.storage);
  const bool sums_chunks = all.result == filter_gradient && at_once < all.input.rows;
  const Matrix sums =
      sums_chunks ? context.scratch(all.filters.rows, all.filters.columns, Storage::fp32) : writable(all.filters);
  for (std::size_t first = 0; first < all.input.rows; first += at_once) {
    const Range samples{first, std::min(first + at_once, all.input.rows)};
    const ConstMatrix images = all.input.part(samples).tokens();
    const ConstMatrix results = all.output.part(samples).tokens();
    const Matrix windows = unfolded.part({0, results.rows});
    const CudaContext::ScratchScope scope(context);
    if (all.result == input_gradient) {
      multiply(context, {{results}, {all.filters}, windows});
      context.launch(row_packs(images), FoldKernel{{}, grid, in(windows), channels, out(writable(images))});
      continue;
    }
    context.launch(windows.size() / channels * pack_count(channels),
                   UnfoldKernel{{}, grid, in(images), channels, out(windows)});
    if (all.result == output) multiply(context, {{windows}, {all.filters, true}, writable(results)});
    if (all.result == filter_gradient)
      multiply(context, {{results, true}, {windows}, sums, first == 0 ? Write::replace : Write::add});
  }
  if (sums_chunks) compute(context, op::Add{sums, {}, Fused::nothing, writable(all.filters)});
}

// cuDNN takes all three in the filters' storage. Only a network's input or last output has another.
void convolve_with_cudnn(CudaContext& context, const LibraryPlan& plan, const ConvolutionTensors& all) {
  const Matrix written = all.written();
  const Storage storage = all.filters.storage;
  const Matrix result = written.storage == storage ? written : context.scratch(written.rows, written.columns, storage);
  const auto operand = [&](ConstMatrix matrix, CudnnConvolution::Result role) -> const float* {
    return role == all.result ? result.data : context.resized(matrix, matrix.rows, matrix.columns, storage).data;
  };
  using enum CudnnConvolution::Result;
  context.call(plan, {operand(all.input, input_gradient), operand(all.filters, filter_gradient),
                      operand(all.output, output), context.scratch<std::byte>(plan.workspace_bytes)});
  if (result.data != written.data) compute(context, op::Add{result, {}, Fused::nothing, written});
}

void try_convolution(CudaContext& context, Trial& trial, const LibraryPlan& plan, ConvolutionTensors all) {
  all.input = trial.random(all.input);
  all.filters = trial.random(all.filters);
  all.output = trial.random(all.output);
  const Matrix plain = trial.random(all.written());
  convolve_plainly(context, all);
  compute(context, op::Add{all.written(), {}, Fused::nothing, plain});
  context.clear(all.written());
  convolve_with_cudnn(context, plan, all);
  trial.compare("the result", all.written(), plain);
}

void convolve(CudaContext& context, const ConvolutionTensors& all) {
  if (all.input.rows == 0) return context.clear(all.written());
  const LibraryPlan* const plan = context.plan(
      CudnnConvolution{all.result, all.filters.storage, all.input.rows, all.input.shape, all.window, all.output.shape});
  if (plan != nullptr &&
      Trial::accepts(context, *plan, [&](Trial& trial) { try_convolution(context, trial, *plan, all); }))
    return convolve_with_cudnn(context, *plan, all);
  convolve_plainly(context, all);
}

/// Whether the convolution is only a dense layer over the pixels.
bool is_pointwise(Window window) { return window == Window{}; }

Matrix scratch_filters(CudaContext& context, Window window, Shape input, Shape output) {
  return context.scratch(output.channels, window.size * window.size * input.channels,
                         activation_storage(context.settings().precision));
}

/// From PyTorch's order to channels last.
ConstMatrix reordered_filters(CudaContext& context, const float* weight, Window window, Shape input, Shape output) {
  const Matrix filters = scratch_filters(context, window, input, output);
  compute(context, op::Transpose{{weight, filters.rows, filters.columns}, window.size * window.size, filters});
  return filters;
}

}  // namespace

void compute(CudaContext& context, const op::Convolve& call) {
  const Matrix pixels = call.output.tokens();
  if (is_pointwise(call.window)) {
    const ConstMatrix weight{call.filters.weight, pixels.columns, call.input.shape.channels};
    return compute(context, op::Dense{call.input.tokens(), {weight, call.filters.bias}, call.after, pixels});
  }
  const ConstMatrix filters =
      reordered_filters(context, call.filters.weight, call.window, call.input.shape, call.output.shape);
  convolve(context, {CudnnConvolution::Result::output, call.window, call.input, filters, call.output});
  context.add_bias(pixels, {call.filters.bias}, call.after == Fused::relu);
}

void compute(CudaContext& context, const op::ConvolutionParameterGradients& call) {
  const ConstMatrix pixels = call.output_gradient.tokens();
  const std::size_t channels = call.input.shape.channels;
  const Matrix weight{call.gradients.weight, pixels.columns, call.window.size * call.window.size * channels};
  if (is_pointwise(call.window)) {
    return compute(context,
                   op::DenseParameterGradients{call.input.tokens(), pixels, {weight, call.gradients.bias}, call.write});
  }
  const Matrix filters = scratch_filters(context, call.window, call.input.shape, call.output_gradient.shape);
  convolve(context,
           {CudnnConvolution::Result::filter_gradient, call.window, call.input, filters, call.output_gradient});
  const Matrix reordered =
      call.write == Write::add ? context.scratch(weight.rows, weight.columns, Storage::fp32) : weight;
  compute(context, op::Transpose{filters, channels, reordered});
  if (call.write == Write::add) compute(context, op::Add{weight, reordered, Fused::nothing, weight});
  sum_columns(context, pixels, call.gradients.bias, call.write);
}

void compute(CudaContext& context, const op::ConvolutionInputGradient& call) {
  const Shape input = call.input_gradient.shape;
  const Shape output = call.output_gradient.shape;
  if (is_pointwise(call.window)) {
    return compute(context, op::DenseInputGradient{{},
                                                   Fused::nothing,
                                                   {{call.weight, output.channels, input.channels}},
                                                   call.output_gradient.tokens(),
                                                   call.input_gradient.tokens()});
  }
  convolve(context, {CudnnConvolution::Result::input_gradient, call.window, call.input_gradient,
                     reordered_filters(context, call.weight, call.window, input, output), call.output_gradient});
}

}  // namespace lockstep
