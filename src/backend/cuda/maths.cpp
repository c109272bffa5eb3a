#include <algorithm>
#include <utility>

#include "backend/cuda/cuda_backend_class.hpp"
#include "core/error.hpp"
#include "core/range.hpp"

namespace lockstep {
namespace {

// A smaller product would not repay the two launches that round its factors.
constexpr std::size_t kLeastBf16Multiplications = std::size_t{1} << 20;

// An empty sum still has a run, which writes its zero.
std::size_t run_count(std::size_t count, std::size_t run) { return std::max<std::size_t>(ceil_div(count, run), 1); }

}  // namespace

void CudaBackend::launch(std::size_t items, const AnyKernel& kernel) {
  if (items > 0) check_cuda(launch_kernel(kernel, items, stream_.get()), "launching a kernel");
}

Operand CudaBackend::rounded(const Operand& operand, Scratch& scratch) {
  auto* const copy = scratch.take<std::uint16_t>(operand.layout.size());
  launch(operand.layout.size(), Bf16Kernel{{}, static_cast<const float*>(operand.data), copy});
  return {copy, operand.layout};
}

bool CudaBackend::try_multiply(LtProduct product) {
  if (multiplier_.run(product)) return true;
  const float* const bias = std::exchange(product.bias, nullptr);
  if (bias == nullptr || !multiplier_.run(product)) return false;
  launch(product.d.size(), BiasKernel{{}, bias, product.d.columns, product.d.data});
  return true;
}

void CudaBackend::multiply(const LtProduct& product) {
  const std::size_t multiplications = product.d.size() * product.depth();
  if (multiplications == 0) return clear(std::as_writable_bytes(product.d.values()));
  if (settings_.precision == Precision::bf16 && multiplications >= kLeastBf16Multiplications &&
      try_multiply({rounded(product.a, scratch_[0]), rounded(product.b, scratch_[1]), product.d, product.bias, true})) {
    return;
  }
  if (try_multiply(product)) return;
  throw_error(FailureKind::internal, "cuBLASLt has no algorithm for a product of {} x {} x {} on the {}",
              product.d.rows, product.d.columns, product.depth(), gpu_.name);
}

void CudaBackend::sum_all(SumKernel pass, float* total) {
  for (std::size_t turn = 0;; ++turn) {
    const std::size_t runs = run_count(pass.count, SumKernel::kRun);
    pass.sums = runs == 1 ? total : scratch_[turn % 2].take<float>(runs);
    launch(runs, pass);
    if (runs == 1) return;
    pass = {{}, pass.sums, runs, false};
  }
}

void CudaBackend::sum_columns(ColumnSumKernel pass, float* totals) {
  for (std::size_t turn = 0;; ++turn) {
    const std::size_t runs = run_count(pass.rows, ColumnSumKernel::kRun);
    pass.sums = runs == 1 ? totals : scratch_[turn % 2].take<float>(runs * pass.columns);
    launch(runs * pass.columns, pass);
    if (runs == 1) return;
    pass = {{}, pass.sums, runs, pass.columns};
  }
}

void CudaBackend::gather(const float* table, const std::uint64_t* rows, Matrix output) {
  launch(output.size(), GatherKernel{{}, table, rows, output.columns, output.data});
}

// cuBLASLt's own ReLU does not promise to let NaN through.
void CudaBackend::dense(ConstMatrix input, DenseView<const float> layer, Fused after, Matrix output) {
  multiply(forward_product(input, layer.weight, layer.bias, output));
  if (after == Fused::relu) activate(Activation::relu, output, output);
}

void CudaBackend::dense_parameter_gradients(ConstMatrix input, ConstMatrix output_gradient,
                                            DenseView<float> gradients) {
  multiply(weight_gradient_product(input, output_gradient, gradients.weight));
  sum_columns({{}, output_gradient.data, output_gradient.rows, output_gradient.columns}, gradients.bias);
}

void CudaBackend::dense_input_gradient(ConstMatrix input, Fused before, ConstMatrix weight, ConstMatrix output_gradient,
                                       Matrix input_gradient) {
  multiply(input_gradient_product(weight, output_gradient, input_gradient));
  if (before == Fused::relu) activation_gradient(Activation::relu, input, input, input_gradient, input_gradient);
}

void CudaBackend::activate(Activation kind, ConstMatrix input, Matrix output) {
  with_activation(kind, [&](auto chosen) {
    launch(input.size(), ActivationKernel<decltype(chosen)::value>{{}, input.data, output.data});
  });
}

void CudaBackend::activation_gradient(Activation kind, ConstMatrix input, ConstMatrix output,
                                      ConstMatrix output_gradient, Matrix input_gradient) {
  with_activation(kind, [&](auto chosen) {
    using Kernel = ActivationGradientKernel<decltype(chosen)::value>;
    launch(input.size(), Kernel{{}, input.data, output.data, output_gradient.data, input_gradient.data});
  });
}

void CudaBackend::dropout(const DropoutMask& mask, ConstMatrix input, Matrix output) {
  launch(input.size(), DropoutKernel{{}, mask, input.data, input.columns, output.data});
}

void CudaBackend::layer_norm(ConstMatrix input, NormView<const float> layer, Matrix output) {
  launch(input.rows, LayerNormKernel{{}, input.data, layer.weight, layer.bias, input.columns, output.data});
}

void CudaBackend::layer_norm_gradients(ConstMatrix input, const float* weight, ConstMatrix output_gradient,
                                       NormView<float> gradients, Matrix input_gradient) {
  auto* const norms = row_norms_.take<RowNorm>(input.rows);
  launch(input.rows, LayerNormGradientKernel{
                         {}, input.data, weight, output_gradient.data, input.columns, norms, input_gradient.data});
  sum_columns({{}, output_gradient.data, input.rows, input.columns, input.data, norms}, gradients.weight);
  sum_columns({{}, output_gradient.data, input.rows, input.columns}, gradients.bias);
}

void CudaBackend::loss(Loss kind, ConstMatrix outputs, ConstMatrix targets, float* row_losses, Matrix gradient) {
  const LossOperands operands{outputs.data, targets.data, outputs.columns, row_losses, gradient.data};
  switch (kind) {
    case Loss::ce:
      return launch(outputs.rows, CrossEntropyKernel{{}, operands});
    case Loss::bce:
      return launch(outputs.rows, MeanLossKernel<BinaryCrossEntropy>{{}, operands});
    case Loss::mse:
      return launch(outputs.rows, MeanLossKernel<SquaredError>{{}, operands});
    case Loss::automatic:
      break;
  }
  throw_error(FailureKind::internal, "the loss must be chosen before it is computed");
}

void CudaBackend::weigh_by_class(const float* class_weights, const float* classes, Matrix values) {
  launch(values.size(), ClassWeightKernel{{}, class_weights, classes, values.columns, values.data});
}

void CudaBackend::sum(std::span<const float> values, float* total) {
  sum_all({{}, values.data(), values.size(), false}, total);
}

void CudaBackend::sum_of_squares(std::span<const float> values, float* total) {
  sum_all({{}, values.data(), values.size(), true}, total);
}

void CudaBackend::decide(const StepSums* sums, const GateRule& rule, Gate* gate) {
  launch(1, GateKernel{{}, sums, rule, gate});
}

void CudaBackend::update(const UpdateRule& rule, const Gate* gate, const UpdateView& view) {
  launch(view.weights.size(),
         UpdateKernel{{}, rule, gate, view.gradients, view.weights.data(), view.first_moment, view.second_moment});
}

}  // namespace lockstep
