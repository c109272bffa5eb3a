#include <algorithm>
#include <array>

#include "backend/cpu/cpu_backend_class.hpp"
#include "kernels/activation.hpp"

namespace lockstep {
namespace {

// A matmul's multiply-adds run about this many times faster than a simple loop's elements.
constexpr std::size_t kMultiplyAddsPerCost = 8;

/// One thread's part of a matmul's result.
struct Tile {
  Range rows;
  Range columns;
};

Matmul restrict_to(Matmul matmul, Tile tile) {
  matmul.left.data = matmul.left.at(tile.rows.begin, 0);
  matmul.right.data = matmul.right_at(0, tile.columns.begin);
  matmul.result = matmul.result_row(tile.rows.begin) + tile.columns.begin;
  matmul.rows = tile.rows.size();
  matmul.columns = tile.columns.size();
  return matmul;
}

/// Calls `body(tile, member)`. Cutting the longer side leaves the smaller factor as the one that every thread packs.
template <class Body>
void for_each_tile(const Team& team, const Matmul& matmul, const Body& body) {
  const bool by_rows = matmul.rows > matmul.columns;
  const Range shorter{0, std::min(matmul.rows, matmul.columns)};
  if (shorter.empty()) return;
  const ParallelLoop loop{.count = std::max(matmul.rows, matmul.columns),
                          .cost = ceil_div(shorter.size() * matmul.depth, kMultiplyAddsPerCost),
                          .unit = kCacheLineFloats};
  team.run_members(loop, [&](Range part, std::size_t member) {
    body(by_rows ? Tile{part, shorter} : Tile{shorter, part}, member);
  });
}

Factor plain(ConstMatrix matrix) { return {matrix.data, matrix.columns, false}; }
Factor transposed(ConstMatrix matrix) { return {matrix.data, matrix.columns, true}; }

Matmul matmul_into(Matrix result, Factor left, Factor right, std::size_t depth) {
  return {result.rows, result.columns, depth, left, right, result.data, result.columns};
}

void start_from_bias(const float* bias, Tile tile, Matrix output) {
  for (std::size_t row = tile.rows.begin; row < tile.rows.end; ++row) {
    float* const values = output.row(row);
#pragma omp simd
    for (std::size_t column = tile.columns.begin; column < tile.columns.end; ++column) values[column] = bias[column];
  }
}

void keep_where_active(ConstMatrix test, Tile tile, Matrix values) {
  const auto keep = [&](std::size_t begin, std::size_t end) {
#pragma omp simd
    for (std::size_t at = begin; at < end; ++at) values.data[at] = where_active(test.data[at], values.data[at]);
  };
  const std::size_t stride = values.columns;
  if (tile.columns.size() == stride) return keep(tile.rows.begin * stride, tile.rows.end * stride);
  for (std::size_t row = tile.rows.begin; row < tile.rows.end; ++row) {
    keep(row * stride + tile.columns.begin, row * stride + tile.columns.end);
  }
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
  matmul.accumulate = call.layer.bias != nullptr || call.write == Write::add;
  matmul.right_storage = call.layer.weight.storage;
  for_each_tile(team_, matmul, [&](Tile tile, std::size_t member) {
    if (call.layer.bias != nullptr) start_from_bias(call.layer.bias, tile, call.output);
    engines_[member]->multiply(restrict_to(matmul, tile));
    if (call.after == Fused::relu) keep_where_active(call.output, tile, call.output);
  });
}

void CpuBackend::compute(const op::DenseParameterGradients& call) {
  const ConstMatrix gradient = call.output_gradient;
  team_.run({gradient.columns, gradient.rows, kCacheLineFloats}, [&](Range columns) {
    if (call.gradients.bias == nullptr) return;
    columns = sum_columns<4 * kCacheLineFloats>(gradient, columns, call.write, call.gradients.bias);
    columns = sum_columns<kCacheLineFloats>(gradient, columns, call.write, call.gradients.bias);
    sum_columns<1>(gradient, columns, call.write, call.gradients.bias);
  });
  if (gradient.rows == 0) {
    if (call.write == Write::replace) std::ranges::fill(call.gradients.weight.values(), 0.0F);
    return;
  }
  const auto [left, right] =
      call.gradients.is_transposed ? std::pair(call.input, gradient) : std::pair(gradient, call.input);
  Matmul matmul = matmul_into(call.gradients.weight, transposed(left), plain(right), gradient.rows);
  matmul.accumulate = call.write == Write::add;
  for_each_tile(team_, matmul,
                [&](Tile tile, std::size_t member) { engines_[member]->multiply(restrict_to(matmul, tile)); });
}

void CpuBackend::compute(const op::DenseInputGradient& call) {
  Matmul matmul =
      matmul_into(call.input_gradient, plain(call.output_gradient),
                  (call.layer.is_transposed ? transposed : plain)(call.layer.weight), call.output_gradient.columns);
  matmul.accumulate = call.write == Write::add;
  matmul.right_storage = call.layer.weight.storage;
  for_each_tile(team_, matmul, [&](Tile tile, std::size_t member) {
    engines_[member]->multiply(restrict_to(matmul, tile));
    if (call.before == Fused::relu) keep_where_active(call.input, tile, call.input_gradient);
  });
}

}  // namespace lockstep
