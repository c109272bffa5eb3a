#include "backend/cuda/matmul.hpp"
#include "backend/cuda/operations.hpp"

namespace lockstep {
namespace {

GpuMatmul forward_matmul(const op::Dense& call) {
  const MatmulFactor weight{call.layer.weight, !call.layer.is_transposed, true};
  return {{call.input}, weight, call.output, call.write, call.layer.bias, call.after};
}

GpuMatmul backward_matmul(const op::DenseInputGradient& call) {
  return {{call.output_gradient}, {call.layer.weight, call.layer.is_transposed, true}, call.input_gradient, call.write};
}

}  // namespace

void compute(CudaContext& context, const op::Dense& call) { multiply(context, forward_matmul(call)); }

bool compute_fused(CudaContext& context, const op::Dense& first, const op::Activate& second) {
  if (second.kind != Activation::gelu_tanh || first.after != Fused::nothing || second.input.data != first.output.data ||
      second.input.size() != first.output.size()) {
    return false;
  }
  if (second.output.data == first.output.data) return false;
  GpuMatmul matmul = forward_matmul(first);
  matmul.gelu = {second.output.data, first.output.rows, first.output.columns, second.output.storage};
  multiply(context, matmul);
  return true;
}

void compute(CudaContext& context, const op::AddBias& call) {
  context.add_bias(call.values, {call.bias}, /*applies_relu=*/false);
}

void compute(CudaContext& context, const op::SumColumns& call) {
  sum_columns(context, call.values, call.sums, call.write);
}

// cuBLASLt takes both factors in one type, and gives bf16 only from bf16.
void compute(CudaContext& context, const op::BatchMatmul& call) {
  if (call.output.rows == 0) return;
  const Storage storage = call.left.storage == call.output.storage ? call.left.storage : Storage::bf16;
  const auto values_of = [&](ConstMatrix factor) {
    return context.resized(factor, factor.rows, factor.columns, storage).data;
  };
  const Shape output = call.output.shape;
  multiply(context,
           {output.pixels(),
            output.channels,
            call.depth(),
            {storage, call.left.shape.channels, call.left.columns, call.transposes_left},
            {storage, call.right.shape.channels, call.right.columns, call.transposes_right},
            {call.output.storage, output.channels, output.size()},
            call.output.rows},
           {values_of(call.left), values_of(call.right), call.output.data});
}

void compute(CudaContext& context, const op::DenseParameterGradients& call) {
  const auto [left, right] = call.gradients.is_transposed ? std::pair(call.input, call.output_gradient)
                                                          : std::pair(call.output_gradient, call.input);
  multiply(context, {{left, true}, {right}, call.gradients.weight, call.write});
  sum_columns(context, call.output_gradient, call.gradients.bias, call.write);
}

void compute(CudaContext& context, const op::DenseInputGradient& call) {
  multiply(context, backward_matmul(call));
  if (call.before != Fused::relu) return;
  compute(context,
          op::ActivationGradient{Activation::relu, call.input, call.input, call.input_gradient, call.input_gradient});
}

bool compute_fused(CudaContext& context, const op::DenseInputGradient& first, const op::ActivationGradient& second) {
  const Matrix between = first.input_gradient;
  if (second.kind != Activation::gelu_tanh || !second.ends_output_gradient || first.before != Fused::nothing ||
      first.write != Write::replace || second.output_gradient.data != between.data ||
      second.output_gradient.size() != between.size()) {
    return false;
  }
  GpuMatmul matmul = backward_matmul(first);
  matmul.result = {second.input_gradient.data, between.rows, between.columns, second.input_gradient.storage};
  matmul.before_gelu = {second.input.data, between.rows, between.columns, second.input.storage};
  multiply(context, matmul);
  return true;
}

}  // namespace lockstep
