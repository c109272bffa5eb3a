#include "backend/cuda/operations.hpp"
#include "backend/cuda/window_grid.hpp"

namespace lockstep {

void compute(CudaContext& context, const op::MaxPool& call) {
  context.launch(row_packs(call.output.tokens()),
                 MaxPoolKernel{{},
                               grid_of(call.window, call.input.shape, call.output.shape),
                               in(call.input),
                               call.input.shape.channels,
                               call.after == Fused::relu,
                               out(call.output),
                               reinterpret_cast<float*>(call.winners)});
}

void compute(CudaContext& context, const op::MaxPoolGradient& call) {
  const Tensor result = call.input_gradient;
  context.launch(row_packs(result.tokens()),
                 MaxPoolGradientKernel{{},
                                       grid_of(call.window, result.shape, call.output_gradient.shape),
                                       reinterpret_cast<const float*>(call.winners),
                                       in(call.output_gradient),
                                       result.shape.channels,
                                       out(result)});
}

void compute(CudaContext& context, const op::AveragePool& call) {
  const Shape shape = call.input.shape;
  context.launch(row_packs(call.output),
                 AveragePoolKernel{{}, in(call.input), shape.pixels(), shape.channels, out(call.output)});
}

void compute(CudaContext& context, const op::AveragePoolGradient& call) {
  const Tensor result = call.input_gradient;
  context.launch(row_packs(result.tokens()),
                 AveragePoolGradientKernel{
                     {}, in(call.output_gradient), result.shape.pixels(), result.shape.channels, out(result)});
}

}  // namespace lockstep
