#include <algorithm>
#include <utility>

#include "backend/cuda/cuda_backend_class.hpp"
#include "core/error.hpp"
#include "core/range.hpp"

namespace lockstep {
namespace {

// A smaller matmul would not repay the two launches that round its factors.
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

bool CudaBackend::try_multiply(LtMatmul matmul) {
  if (multiplier_.run(matmul)) return true;
  const float* const bias = std::exchange(matmul.bias, nullptr);
  if (bias == nullptr || !multiplier_.run(matmul)) return false;
  launch(matmul.d.size(), BiasKernel{{}, bias, matmul.d.columns, matmul.d.data});
  return true;
}

void CudaBackend::multiply(const LtMatmul& matmul) {
  const std::size_t multiplications = matmul.d.size() * matmul.depth();
  if (multiplications == 0) return clear(std::as_writable_bytes(matmul.d.values()));
  if (settings_.precision == Precision::bf16 && multiplications >= kLeastBf16Multiplications &&
      try_multiply({rounded(matmul.a, scratch_[0]), rounded(matmul.b, scratch_[1]), matmul.d, matmul.bias, true})) {
    return;
  }
  if (try_multiply(matmul)) return;
  throw_error(FailureKind::internal, "cuBLASLt has no algorithm for a matmul of {} x {} x {} on the {}", matmul.d.rows,
              matmul.d.columns, matmul.depth(), gpu_.name);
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
  launch(output.size(), GatherKernel{{},
                                     reinterpret_cast<const std::uint32_t*>(table),
                                     rows,
                                     output.columns,
                                     reinterpret_cast<std::uint32_t*>(output.data)});
}

namespace {

template <class T>
op::DenseView<T> plain(op::DenseView<T> layer) {
  if (layer.is_transposed) throw_error(FailureKind::internal, "transposed weights are for CPUs alone");
  return layer;
}

}  // namespace

void CudaBackend::run(const Operation& operation) {
  std::visit(
      [this](const auto& call) {
        if constexpr (requires { this->compute(call); }) {
          compute(call);
        } else {
          throw_error(FailureKind::internal, "the layers of image and language models run on CPUs alone");
        }
      },
      operation);
}

template <class Make>
void CudaBackend::write_gradient(std::span<float> target, Write write, const Make& make) {
  if (write == Write::replace) return make(target.data());
  float* const addend = addend_.take<float>(target.size());
  make(addend);
  launch(target.size(), AddKernel{{}, target.data(), addend, false, target.data()});
}

// cuBLASLt's own ReLU does not promise to let NaN through.
void CudaBackend::compute(const op::Dense& call) {
  multiply(forward_matmul(call.input, plain(call.layer).weight, call.layer.bias, call.output));
  if (call.after == Fused::relu) compute(op::Activate{Activation::relu, call.output, call.output});
}

void CudaBackend::compute(const op::DenseParameterGradients& call) {
  const ConstMatrix gradient = call.output_gradient;
  write_gradient(plain(call.gradients).weight.values(), call.write, [&](float* place) {
    multiply(weight_gradient_matmul(call.input, gradient, {place, gradient.columns, call.input.columns}));
  });
  write_gradient({call.gradients.bias, gradient.columns}, call.write, [&](float* place) {
    sum_columns({{}, gradient.data, gradient.rows, gradient.columns}, place);
  });
}

void CudaBackend::compute(const op::DenseInputGradient& call) {
  multiply(input_gradient_matmul(plain(call.layer).weight, call.output_gradient, call.input_gradient));
  if (call.before != Fused::relu) return;
  compute(op::ActivationGradient{Activation::relu, call.input, call.input, call.input_gradient, call.input_gradient});
}

void CudaBackend::compute(const op::Activate& call) {
  with_activation(call.kind, [&](auto chosen) {
    launch(call.input.size(), ActivationKernel<decltype(chosen)::value>{{}, call.input.data, call.output.data});
  });
}

void CudaBackend::compute(const op::ActivationGradient& call) {
  with_activation(call.kind, [&](auto chosen) {
    using Kernel = ActivationGradientKernel<decltype(chosen)::value>;
    launch(call.input.size(),
           Kernel{{}, call.input.data, call.output.data, call.output_gradient.data, call.input_gradient.data});
  });
}

void CudaBackend::compute(const op::Dropout& call) {
  launch(call.input.size(), DropoutKernel{{}, call.mask, call.input.data, call.input.columns, call.output.data});
}

void CudaBackend::compute(const op::Add& call) {
  launch(call.left.size(), AddKernel{{}, call.left.data, call.right, call.after == Fused::relu, call.output.data});
}

void CudaBackend::compute(const op::ScaleRows& call) {
  launch(call.values.size(), ScaleRowsKernel{{}, call.factors, call.values.columns, call.values.data});
}

void CudaBackend::compute(const op::Transpose& call) {
  launch(call.input.size(),
         TransposeKernel{{}, call.input.data, call.input.columns / call.inner, call.inner, call.output.data});
}

void CudaBackend::compute(const op::LayerNorm& call) {
  const ConstMatrix input = call.input;
  launch(input.rows,
         LayerNormKernel{{}, input.data, call.layer.weight, call.layer.bias, input.columns, call.output.data});
}

void CudaBackend::compute(const op::LayerNormGradients& call) {
  const ConstMatrix input = call.input;
  const float* const gradient = call.output_gradient.data;
  auto* const norms = row_norms_.take<RowNorm>(input.rows);
  launch(input.rows, LayerNormGradientKernel{
                         {}, input.data, call.weight, gradient, input.columns, norms, call.input_gradient.data});
  if (call.gradients.weight == nullptr) return;
  write_gradient({call.gradients.weight, input.columns}, call.write, [&](float* place) {
    sum_columns({{}, gradient, input.rows, input.columns, input.data, norms}, place);
  });
  write_gradient({call.gradients.bias, input.columns}, call.write, [&](float* place) {
    sum_columns({{}, gradient, input.rows, input.columns}, place);
  });
}

void CudaBackend::compute(const op::ComputeLoss& call) {
  const LossOperands operands{call.outputs.data, call.outputs.columns, call.row_losses, call.gradient.data};
  switch (call.kind) {
    case Loss::ce:
      return launch(call.outputs.rows, CrossEntropyKernel{{}, operands, call.targets.classes, call.smoothing});
    case Loss::bce:
      return launch(call.outputs.rows, MeanLossKernel<BinaryCrossEntropy>{{}, operands, call.targets.values});
    case Loss::mse:
      return launch(call.outputs.rows, MeanLossKernel<SquaredError>{{}, operands, call.targets.values});
    case Loss::automatic:
      break;
  }
  throw_error(FailureKind::internal, "the loss must be chosen before it is computed");
}

void CudaBackend::compute(const op::Sum& call) {
  sum_all({{}, call.values.data(), call.values.size(), false}, call.total);
}

void CudaBackend::compute(const op::SumOfSquares& call) {
  sum_all({{}, call.values.data(), call.values.size(), true}, call.total);
}

void CudaBackend::compute(const op::Decide& call) { launch(1, GateKernel{{}, call.sums, call.rule, call.gate}); }

void CudaBackend::compute(const op::Update& call) {
  const op::UpdateView& view = call.view;
  launch(view.weights.size(),
         UpdateKernel{
             {}, call.rule, call.gate, view.gradients, view.weights.data(), view.first_moment, view.second_moment});
}

}  // namespace lockstep
