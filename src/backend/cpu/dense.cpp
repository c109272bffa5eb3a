#include <algorithm>
#include <array>
#include <functional>

#include "backend/cpu/cpu_backend_class.hpp"

namespace lockstep {
namespace {

// Cutting the longer side leaves the smaller factor as the one that every thread reads whole.
void multiply_on(const Team& team, std::span<const std::unique_ptr<MatmulEngine>> engines, const Matmul& matmul) {
  const bool by_rows = matmul.rows > matmul.columns;
  const Range shorter{0, std::min(matmul.rows, matmul.columns)};
  if (shorter.empty()) return;
  const ParallelLoop loop{
      .count = std::max(matmul.rows, matmul.columns),
      .cost = ceil_div(std::max(shorter.size(), kMultiplyAddsPerCost) * matmul.depth, kMultiplyAddsPerCost),
      .unit = kCacheLineFloats};
  team.run_members(loop, [&](Range part, std::size_t member) {
    engines[member]->multiply(by_rows ? matmul.part(part, shorter) : matmul.part(shorter, part));
  });
}

Factor plain(ConstMatrix matrix) { return {matrix.data, matrix.columns, false}; }
Factor transposed(ConstMatrix matrix) { return {matrix.data, matrix.columns, true}; }

Matmul matmul_into(Matrix result, Factor left, Factor right, std::size_t depth) {
  return {result.rows, result.columns, depth, left, right, result.data, result.columns};
}

/// Sums `Width` columns at a time, in registers, for as long as so many are left. Returns the rest.
template <std::size_t Width>
Range sum_columns(ConstMatrix matrix, Range columns, Write write, float* sums) {
  for (; columns.size() >= Width; columns.begin += Width) {
    std::array<float, Width> totals{};
    if (write == Write::add) std::copy_n(sums + columns.begin, Width, totals.begin());
    for (std::size_t row = 0; row < matrix.rows; ++row) {
      const float* const values = matrix.row(row) + columns.begin;
#pragma omp simd
      for (std::size_t lane = 0; lane < Width; ++lane) totals[lane] += values[lane];
    }
    std::copy(totals.begin(), totals.end(), sums + columns.begin);
  }
  return columns;
}

}  // namespace

void CpuBackend::compute(const op::Dense& call) {
  Matmul matmul = matmul_into(call.output, plain(call.input),
                              (call.layer.is_transposed ? plain : transposed)(call.layer.weight), call.input.columns);
  matmul.accumulate = call.write == Write::add;
  matmul.right_storage = call.layer.weight.storage;
  matmul.epilogue = {.bias = call.layer.bias, .applies_relu = call.after == Fused::relu};
  multiply_on(team_, engines_, matmul);
}

void CpuBackend::compute(const op::AddBias& call) {
  team_.run({call.values.rows, call.values.columns}, [&](Range rows) {
    for (std::size_t row = rows.begin; row < rows.end; ++row) {
      float* const values = call.values.row(row);
      std::transform(values, values + call.values.columns, call.bias, values, std::plus());
    }
  });
}

void CpuBackend::compute(const op::SumColumns& call) {
  team_.run({call.values.columns, call.values.rows, kCacheLineFloats}, [&](Range columns) {
    columns = sum_columns<4 * kCacheLineFloats>(call.values, columns, call.write, call.sums);
    columns = sum_columns<kCacheLineFloats>(call.values, columns, call.write, call.sums);
    sum_columns<1>(call.values, columns, call.write, call.sums);
  });
}

void CpuBackend::compute(const op::BatchMatmul& call) {
  const std::size_t cost = ceil_div(call.output.columns * call.depth(), kMultiplyAddsPerCost);
  team_.run_members({call.output.rows, cost}, [&](Range samples, std::size_t member) {
    for (std::size_t sample = samples.begin; sample < samples.end; ++sample) {
      const Range one{sample, sample + 1};
      engines_[member]->multiply(matmul_into(
          call.output.part(one).tokens(), (call.transposes_left ? transposed : plain)(call.left.part(one).tokens()),
          (call.transposes_right ? transposed : plain)(call.right.part(one).tokens()), call.depth()));
    }
  });
}

void CpuBackend::compute(const op::DenseParameterGradients& call) {
  const ConstMatrix gradient = call.output_gradient;
  if (call.gradients.bias != nullptr) compute(op::SumColumns{gradient, call.gradients.bias, call.write});
  if (gradient.rows == 0) {
    if (call.write == Write::replace) std::ranges::fill(call.gradients.weight.values(), 0.0F);
    return;
  }
  const auto [left, right] =
      call.gradients.is_transposed ? std::pair(call.input, gradient) : std::pair(gradient, call.input);
  Matmul matmul = matmul_into(call.gradients.weight, transposed(left), plain(right), gradient.rows);
  matmul.accumulate = call.write == Write::add;
  multiply_on(team_, engines_, matmul);
}

void CpuBackend::compute(const op::DenseInputGradient& call) {
  Matmul matmul =
      matmul_into(call.input_gradient, plain(call.output_gradient),
                  (call.layer.is_transposed ? transposed : plain)(call.layer.weight), call.output_gradient.columns);
  matmul.accumulate = call.write == Write::add;
  matmul.right_storage = call.layer.weight.storage;
  if (call.before == Fused::relu) matmul.epilogue.relu_output = call.input.data;
  multiply_on(team_, engines_, matmul);
}

}  // namespace lockstep
