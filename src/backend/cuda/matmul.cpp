#include "backend/cuda/matmul.hpp"

#include "backend/cuda/operations.hpp"
#include "backend/cuda/trial.hpp"
#include "core/error.hpp"

namespace lockstep {
namespace {

// A smaller matmul would not repay the launches that round its factors, or that pad them.
constexpr std::size_t kMinMultiplicationsToRound = std::size_t{1} << 20;
constexpr std::size_t kMinMultiplicationsToPad = std::size_t{1} << 22;
constexpr std::size_t kMaxThinRows = 16;  // As in generation. Padding the weights would cost more than reading them.

std::size_t rows_of(const MatmulFactor& factor) {
  return factor.transposed ? factor.matrix.columns : factor.matrix.rows;
}
std::size_t columns_of(const MatmulFactor& factor) {
  return factor.transposed ? factor.matrix.rows : factor.matrix.columns;
}

/// A matmul whose matrices are as cuBLASLt will take them.
struct PreparedMatmul {
  LtShape shape;
  ConstMatrix left;
  ConstMatrix right;
  Matrix result;
  ConstMatrix bias;
  Fused after;
  Matrix gelu;
  ConstMatrix before_gelu;

  LtOperands operands(CublasEpilogue epilogue) const {
    if (epilogue == CublasEpilogue::gelu) return {left.data, right.data, gelu.data, bias.data, result.data};
    if (epilogue == CublasEpilogue::gelu_gradient)
      return {left.data, right.data, result.data, nullptr, before_gelu.data};
    return {left.data, right.data, result.data, epilogue == CublasEpilogue::none ? nullptr : bias.data};
  }
};

// Tensor cores want each stored row to be a multiple of 16 bytes.
LtShape shape_of(const GpuMatmul& matmul, Precision precision) {
  LtShape shape{std::max(rows_of(matmul.left), matmul.result.rows),
                std::max(columns_of(matmul.right), matmul.result.columns),
                std::max(columns_of(matmul.left), rows_of(matmul.right))};
  const std::size_t multiplications = shape.rows * shape.columns * shape.depth;
  const bool is_thin = shape.rows <= kMaxThinRows && !matmul.left.transposed;
  if (precision != Precision::fp32 && multiplications >= kMinMultiplicationsToPad && !is_thin) {
    shape.columns = round_up(shape.columns, kPack);
    if (matmul.left.transposed) shape.rows = round_up(shape.rows, kPack);
    if (!matmul.left.transposed || matmul.right.transposed) shape.depth = round_up(shape.depth, kPack);
  }
  const bool rounds = precision == Precision::bf16_mixed ||
                      (precision == Precision::bf16 && multiplications >= kMinMultiplicationsToRound);
  const Storage storage = rounds ? Storage::bf16 : Storage::fp32;
  shape.left = {storage, matmul.left.transposed ? shape.rows : shape.depth, 0, matmul.left.transposed};
  shape.right = {storage, matmul.right.transposed ? shape.depth : shape.columns, 0, matmul.right.transposed};
  shape.result = {matmul.result.storage, shape.columns};
  return shape;
}

ConstMatrix prepare_factor(CudaContext& context, const MatmulFactor& factor, const LtLayout& layout, std::size_t rows,
                           std::size_t columns) {
  if (factor.transposed) std::swap(rows, columns);
  const ConstMatrix matrix = factor.is_weights ? context.weights_as(factor.matrix, layout.storage) : factor.matrix;
  return context.resized(matrix, rows, columns, layout.storage);
}

void apply_gelu(CudaContext& context, Matrix result, Matrix gelu, ConstMatrix before_gelu) {
  if (gelu.data != nullptr) compute(context, op::Activate{Activation::gelu_tanh, result, gelu});
  if (before_gelu.data != nullptr)
    compute(context, op::ActivationGradient{Activation::gelu_tanh, before_gelu, {}, result, result});
}

/// Does with our own kernels what `epilogue` has left undone.
void finish_epilogue(CudaContext& context, const PreparedMatmul& matmul, CublasEpilogue epilogue) {
  const Matrix result = matmul.result;
  const In bias = epilogue == CublasEpilogue::none ? in(matmul.bias) : In{};
  context.add_bias(result, bias, matmul.after == Fused::relu && epilogue != CublasEpilogue::relu);
  if (epilogue != CublasEpilogue::gelu && epilogue != CublasEpilogue::gelu_gradient)
    apply_gelu(context, result, matmul.gelu, matmul.before_gelu);
}

void multiply_plainly(CudaContext& context, const PreparedMatmul& matmul) {
  multiply(context, matmul.shape, matmul.operands(CublasEpilogue::none));
  finish_epilogue(context, matmul, CublasEpilogue::none);
}

void try_epilogue(CudaContext& context, Trial& trial, PreparedMatmul plain, const LibraryPlan& plan,
                  CublasEpilogue epilogue) {
  if (epilogue == CublasEpilogue::bias) std::tie(plain.after, plain.gelu) = std::pair(Fused::nothing, Matrix());
  const Matrix left = trial.random(plain.left);
  plain.left = left;
  plain.right = trial.random(plain.right);
  for (ConstMatrix* const operand : {&plain.bias, &plain.before_gelu}) {
    if (operand->data != nullptr) *operand = trial.random(*operand);
  }
  PreparedMatmul tuned = plain;
  for (PreparedMatmul* const way : {&plain, &tuned}) {
    way->result = trial.random(way->result);
    if (epilogue == CublasEpilogue::gelu) way->gelu = trial.random(way->gelu);
  }
  const auto multiply_both_ways = [&] {
    multiply_plainly(context, plain);
    context.call(plan, tuned.operands(epilogue).all());
  };
  multiply_both_ways();
  trial.compare("the result", tuned.result, plain.result);
  if (epilogue == CublasEpilogue::gelu) trial.compare("the activation", tuned.gelu, plain.gelu);
  if (epilogue == CublasEpilogue::bias) return;

  // cuBLASLt does not promise to let NaN through an activation, and the non-finite check must see it. These bits are
  // NaN in either storage.
  context.copy(context.constant(~std::uint32_t{0}), bytes_of(left.storage), left.data);
  multiply_both_ways();
  if (trial.has_nan(plain.result) && !trial.has_nan(epilogue == CublasEpilogue::gelu ? tuned.gelu : tuned.result))
    trial.decline();
}

bool multiply_with(CudaContext& context, const PreparedMatmul& matmul, CublasEpilogue epilogue) {
  LtShape shape = matmul.shape;
  shape.epilogue = epilogue;
  const LibraryPlan& plan = context.plan(shape, matmul.operands(epilogue));
  if (!Trial::accepts(context, plan, [&](Trial& trial) { try_epilogue(context, trial, matmul, plan, epilogue); })) {
    return false;
  }
  context.call(plan, matmul.operands(epilogue).all());
  finish_epilogue(context, matmul, epilogue);
  return true;
}

void multiply_prepared(CudaContext& context, const PreparedMatmul& matmul) {
  // cublasLt.h asks this of GELU's second operand.
  const auto suits_gelu = [&](ConstMatrix other) {
    return other.data != nullptr && other.storage == matmul.result.storage && other.columns % kPack == 0;
  };
  if (context.settings().tunes && suits_gelu(matmul.before_gelu) &&
      multiply_with(context, matmul, CublasEpilogue::gelu_gradient))
    return;
  if (context.settings().tunes && matmul.bias.data != nullptr) {
    if (suits_gelu(matmul.gelu) && multiply_with(context, matmul, CublasEpilogue::gelu)) return;
    if (matmul.after == Fused::relu && multiply_with(context, matmul, CublasEpilogue::relu)) return;
    if (multiply_with(context, matmul, CublasEpilogue::bias)) return;
  }
  multiply_plainly(context, matmul);
}

}  // namespace

void multiply(CudaContext& context, const LtShape& shape, const LtOperands& operands) {
  const LibraryPlan& plan = context.plan(shape, operands);
  if (plan.refusal.empty()) return context.call(plan, operands.all());
  Trial::report_refusal(context, plan);
  const auto steps = [](const LtLayout& layout) {
    return layout.transposed ? MatrixStrides{1, layout.step, layout.batch_stride}
                             : MatrixStrides{layout.step, 1, layout.batch_stride};
  };
  context.launch(shape.batches * shape.rows * shape.columns, MatmulKernel{{},
                                                                          shape.rows,
                                                                          shape.columns,
                                                                          shape.depth,
                                                                          {operands.left, shape.left.storage},
                                                                          steps(shape.left),
                                                                          {operands.right, shape.right.storage},
                                                                          steps(shape.right),
                                                                          {operands.result, shape.result.storage},
                                                                          steps(shape.result),
                                                                          shape.adds});
}

void multiply(CudaContext& context, const GpuMatmul& matmul) {
  const Matrix result = matmul.result;
  const bool adds = matmul.write == Write::add;
  LtShape shape = shape_of(matmul, context.settings().precision);
  if (result.size() == 0 || (shape.depth == 0 && adds)) return;
  if (shape.depth == 0) return context.clear(result);
  ConstMatrix left = prepare_factor(context, matmul.left, shape.left, shape.rows, shape.depth);
  // A fused activation's result may lie where this factor does. Not fusing it then would let the memory plan, and so
  // activation checkpointing, change the last bits.
  if (left.data == result.data || left.data == matmul.gelu.data) {
    const Matrix copy = context.scratch(left.rows, left.columns, left.storage);
    context.copy(std::exchange(left.data, copy.data), bytes_of(copy.storage, copy.size()), copy.data);
  }
  const ConstMatrix right = prepare_factor(context, matmul.right, shape.right, shape.depth, shape.columns);
  if (shape.rows == result.rows && shape.columns == result.columns) {
    shape.adds = adds;
    const ConstMatrix bias =
        matmul.bias == nullptr ? ConstMatrix() : context.weights_as({matmul.bias, 1, result.columns}, result.storage);
    return multiply_prepared(context,
                             {shape, left, right, result, bias, matmul.after, matmul.gelu, matmul.before_gelu});
  }
  const Matrix padded = context.scratch(shape.rows, shape.columns, result.storage);
  multiply(context, shape, {left.data, right.data, padded.data});
  context.launch(row_packs(result), ResizeKernel{{},
                                                 in(padded),
                                                 padded.rows,
                                                 padded.columns,
                                                 out(result),
                                                 result.columns,
                                                 {matmul.bias},
                                                 matmul.after == Fused::relu,
                                                 adds});
  apply_gelu(context, result, matmul.gelu, matmul.before_gelu);
}

}  // namespace lockstep
