#include "backend/cuda/operations.hpp"

namespace lockstep {

void compute(CudaContext& context, const op::Activate& call) {
  const std::size_t size = call.input.size();
  with_activation(call.kind, [&](auto chosen) {
    using Kernel = ActivationKernel<decltype(chosen)::value>;
    context.launch(pack_count(size), Kernel{{}, in(call.input), size, out(call.output)});
  });
}

void compute(CudaContext& context, const op::ActivationGradient& call) {
  const std::size_t size = call.input.size();
  with_activation(call.kind, [&](auto chosen) {
    using Kernel = ActivationGradientKernel<decltype(chosen)::value>;
    context.launch(
        pack_count(size),
        Kernel{{}, in(call.input), in(call.output), in(call.output_gradient), size, out(call.input_gradient)});
  });
}

void compute(CudaContext& context, const op::Dropout& call) {
  const ConstMatrix input = call.input;
  context.launch(
      pack_count(input.size()),
      DropoutKernel{{}, context.constant(call.mask), in(input), input.size(), input.columns, out(call.output)});
}

void compute(CudaContext& context, const op::Add& call) {
  const std::size_t size = call.left.size();
  context.launch(pack_count(size),
                 AddKernel{{}, in(call.left), in(call.right), size, out(call.output), call.after == Fused::relu});
}

void compute(CudaContext& context, const op::Multiply& call) {
  const std::size_t size = call.left.size();
  context.launch(pack_count(size), MultiplyKernel{{}, in(call.left), in(call.right), size, out(call.output)});
}

void compute(CudaContext& context, const op::SwiGlu& call) {
  const std::size_t size = call.gate.size();
  context.launch(pack_count(size), SwiGluKernel{{}, in(call.gate), in(call.values), size, out(call.output)});
}

void compute(CudaContext& context, const op::SwiGluGradients& call) {
  const std::size_t size = call.gate.size();
  context.launch(pack_count(size), SwiGluGradientKernel{{},
                                                        in(call.gate),
                                                        in(call.values),
                                                        in(call.output_gradient),
                                                        size,
                                                        out(call.gate_gradient),
                                                        out(call.values_gradient)});
}

void compute(CudaContext& context, const op::Scale& call) {
  const Matrix one_row{call.values.data, 1, call.values.size(), call.values.storage};
  if (one_row.columns > 0) compute(context, op::ScaleRows{context.constant(call.factor), one_row});
}

void compute(CudaContext& context, const op::ScaleRows& call) {
  context.launch(row_packs(call.values), ScaleRowsKernel{{}, call.factors, call.values.columns, out(call.values)});
}

void compute(CudaContext& context, const op::Transpose& call) {
  context.launch(call.input.size(),
                 TransposeKernel{{}, in(call.input), call.input.columns / call.inner, call.inner, out(call.output)});
}

}  // namespace lockstep
