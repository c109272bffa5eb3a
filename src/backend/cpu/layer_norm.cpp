// Layer norm, and RMS norm, which is layer norm without the mean and the bias.

#include "kernels/layer_norm.hpp"

#include "backend/cpu/cpu_backend_class.hpp"
#include "backend/cpu/lanes.hpp"

namespace lockstep {
namespace {

enum class NormKind { layer, rms };

// Two passes, since the mean of the squares loses a small variance beside a large mean.
RowNorm measure(const float* input, Range columns, NormKind kind, float epsilon) {
  const float mean = kind == NormKind::rms ? 0 : mean_lanes(columns, kUnchanged, input);
  const auto squared_distance = [=](const Lanes& in) -> Lanes { return (in - mean).square(); };
  return row_norm(mean, mean_lanes(columns, squared_distance, input), epsilon);
}

void row_input_gradient(RowNorm norm, NormKind kind, const op::LayerNormGradients& call, std::size_t row) {
  const Range columns{0, call.input.columns};
  const float* const input = call.input.row(row);
  const float* const output_gradient = call.output_gradient.row(row);
  float* const result = call.input_gradient.row(row);
  const auto weighted = [](const Lanes& gradient, const Lanes& weight) -> Lanes { return gradient * weight; };
  const auto projected = [=](const Lanes& in, const Lanes& gradient, const Lanes& weight) -> Lanes {
    return norm.normalized(in) * weighted(gradient, weight);
  };
  const float mean_weighted = kind == NormKind::rms ? 0 : mean_lanes(columns, weighted, output_gradient, call.weight);
  const float mean_projected = mean_lanes(columns, projected, input, output_gradient, call.weight);
  const auto own = [=](const Lanes& in, const Lanes& gradient, const Lanes& weight, const auto&... earlier) -> Lanes {
    return (earlier + ... + norm.input_gradient(in, weighted(gradient, weight), mean_weighted, mean_projected));
  };
  if (call.input_write == Write::add)
    return map_lanes(columns, result, own, input, output_gradient, call.weight, result);
  map_lanes(columns, result, own, input, output_gradient, call.weight);
}

void add_row_gradients(RowNorm norm, Range columns, const float* input, const float* output_gradient,
                       op::NormView<float> gradients) {
#pragma omp simd
  for (std::size_t column = columns.begin; column < columns.end; ++column)
    gradients.weight[column] += output_gradient[column] * norm.normalized(input[column]);
  if (gradients.bias == nullptr) return;
#pragma omp simd
  for (std::size_t column = columns.begin; column < columns.end; ++column)
    gradients.bias[column] += output_gradient[column];
}

void norm_gradients(const Team& team, NormKind kind, const op::LayerNormGradients& call, std::vector<RowNorm>& norms) {
  const ConstMatrix input = call.input;
  if (norms.size() < input.rows) norms.resize(input.rows);
  team.run({input.rows, 6 * input.columns}, [&](Range rows) {
    for (std::size_t row = rows.begin; row < rows.end; ++row) {
      norms[row] = measure(input.row(row), {0, input.columns}, kind, call.epsilon);
      if (call.input_gradient.data != nullptr) row_input_gradient(norms[row], kind, call, row);
    }
  });
  if (call.gradients.weight == nullptr) return;
  team.run({input.columns, 2 * input.rows, kLanes}, [&](Range columns) {
    for (float* const sums : {call.gradients.weight, call.gradients.bias}) {
      if (sums != nullptr && call.write == Write::replace) std::fill_n(sums + columns.begin, columns.size(), 0.0F);
    }
    for (std::size_t row = 0; row < input.rows; ++row) {
      add_row_gradients(norms[row], columns, input.row(row), call.output_gradient.row(row), call.gradients);
    }
  });
}

}  // namespace

void CpuBackend::compute(const op::LayerNorm& call) {
  const ConstMatrix input = call.input;
  const Range columns{0, input.columns};
  team_.run({input.rows, 3 * input.columns}, [&](Range rows) {
    for (std::size_t row = rows.begin; row < rows.end; ++row) {
      const RowNorm norm = measure(input.row(row), columns, NormKind::layer, call.epsilon);
      const auto function = [=](const Lanes& in, const Lanes& weight, const Lanes& bias) {
        return norm.output(in, weight, bias);
      };
      map_lanes(columns, call.output.row(row), function, input.row(row), call.layer.weight, call.layer.bias);
    }
  });
}

void CpuBackend::compute(const op::RmsNorm& call) {
  const Range columns{0, call.input.columns};
  team_.run({call.input.rows, 2 * columns.size()}, [&](Range rows) {
    for (std::size_t row = rows.begin; row < rows.end; ++row) {
      const RowNorm norm = measure(call.input.row(row), columns, NormKind::rms, call.epsilon);
      const auto function = [=](const Lanes& in, const Lanes& weight) -> Lanes { return norm.normalized(in) * weight; };
      map_lanes(columns, call.output.row(row), function, call.input.row(row), call.weight);
    }
  });
}

void CpuBackend::compute(const op::LayerNormGradients& call) {
  norm_gradients(team_, NormKind::layer, call, row_norms_);
}

void CpuBackend::compute(const op::RmsNormGradients& call) {
  norm_gradients(team_, NormKind::rms, call.as_layer_norm(), row_norms_);
}

}  // namespace lockstep
