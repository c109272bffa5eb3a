#include "backend/cuda/matmul.hpp"
#include "backend/cuda/operations.hpp"

namespace lockstep {
namespace {

GpuMatmul forward_matmul(const op::Dense& call) {
  const MatmulFactor weight{call.layer.weight, !call.layer.is_transposed, true};
  return {{call.input}, weight, call.output, call.write, call.layer.bias, call.after};
}

}  // namespace

void compute(CudaContext& context, const op::Dense& call) { multiply(context, forward_matmul(call)); }

bool compute_fused(CudaContext& context, const op::Dense& first, const op::Activate& second) {
  if (second.kind != Activation::gelu_tanh || first.after != Fused::nothing || second.input.data != first.output.data ||
      second.input.size() != first.output.size()) {
    return false;
  }
  // The memory plan may give the activation what the matmul still reads or writes.
  if (second.output.data == first.input.data || second.output.data == first.output.data) return false;
  GpuMatmul matmul = forward_matmul(first);
  matmul.gelu = {second.output.data, first.output.rows, first.output.columns, second.output.storage};
  multiply(context, matmul);
  return true;
}

void compute(CudaContext& context, const op::DenseParameterGradients& call) {
  const auto [left, right] = call.gradients.is_transposed ? std::pair(call.input, call.output_gradient)
                                                          : std::pair(call.output_gradient, call.input);
  multiply(context, {{left, true}, {right}, call.gradients.weight, call.write});
  sum_columns(context, call.output_gradient, call.gradients.bias, call.write);
}

void compute(CudaContext& context, const op::DenseInputGradient& call) {
  multiply(
      context,
      {{call.output_gradient}, {call.layer.weight, call.layer.is_transposed, true}, call.input_gradient, call.write});
  if (call.before != Fused::relu) return;
  compute(context,
          op::ActivationGradient{Activation::relu, call.input, call.input, call.input_gradient, call.input_gradient});
}

}  // namespace lockstep
