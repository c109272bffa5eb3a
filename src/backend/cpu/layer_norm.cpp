#include "kernels/layer_norm.hpp"

#include "backend/cpu/cpu_backend_class.hpp"
#include "backend/cpu/lanes.hpp"

namespace lockstep {
namespace {

// Two passes, since the mean of the squares loses a small variance beside a large mean.
RowNorm measure(const float* input, Range columns) {
  const float mean = mean_lanes(columns, kUnchanged, input);
  const auto squared_distance = [=](const Lanes& in) -> Lanes { return (in - mean).square(); };
  return row_norm(mean, mean_lanes(columns, squared_distance, input));
}

void row_input_gradient(RowNorm norm, Range columns, const float* input, const float* weight,
                        const float* output_gradient, float* input_gradient) {
  float* const weighted = input_gradient;  // It is replaced element by element.
  const auto times = [](const Lanes& left, const Lanes& right) -> Lanes { return left * right; };
  map_lanes(columns, weighted, times, output_gradient, weight);
  const auto projected = [=](const Lanes& in, const Lanes& by) -> Lanes { return norm.normalized(in) * by; };
  const float mean_weighted = mean_lanes(columns, kUnchanged, weighted);
  const float mean_projected = mean_lanes(columns, projected, input, weighted);
  const auto gradient = [=](const Lanes& in, const Lanes& by) {
    return norm.input_gradient(in, by, mean_weighted, mean_projected);
  };
  map_lanes(columns, input_gradient, gradient, input, weighted);
}

void add_row_gradients(RowNorm norm, Range columns, const float* input, const float* output_gradient,
                       op::NormView<float> gradients) {
#pragma omp simd
  for (std::size_t column = columns.begin; column < columns.end; ++column) {
    gradients.weight[column] += output_gradient[column] * norm.normalized(input[column]);
    gradients.bias[column] += output_gradient[column];
  }
}

}  // namespace

void CpuBackend::compute(const op::LayerNorm& call) {
  const ConstMatrix input = call.input;
  const Range columns{0, input.columns};
  team_.run({input.rows, 3 * input.columns}, [&](Range rows) {
    for (std::size_t row = rows.begin; row < rows.end; ++row) {
      const RowNorm norm = measure(input.row(row), columns);
      const auto function = [=](const Lanes& in, const Lanes& weight, const Lanes& bias) {
        return norm.output(in, weight, bias);
      };
      map_lanes(columns, call.output.row(row), function, input.row(row), call.layer.weight, call.layer.bias);
    }
  });
}

void CpuBackend::compute(const op::LayerNormGradients& call) {
  const ConstMatrix input = call.input;
  if (row_norms_.size() < input.rows) row_norms_.resize(input.rows);
  team_.run({input.rows, 6 * input.columns}, [&](Range rows) {
    const Range columns{0, input.columns};
    for (std::size_t row = rows.begin; row < rows.end; ++row) {
      row_norms_[row] = measure(input.row(row), columns);
      if (call.input_gradient.data == nullptr) continue;
      row_input_gradient(row_norms_[row], columns, input.row(row), call.weight, call.output_gradient.row(row),
                         call.input_gradient.row(row));
    }
  });
  if (call.gradients.weight == nullptr) return;
  team_.run({input.columns, 2 * input.rows, kLanes}, [&](Range columns) {
    if (call.write == Write::replace) {
      std::fill_n(call.gradients.weight + columns.begin, columns.size(), 0.0F);
      std::fill_n(call.gradients.bias + columns.begin, columns.size(), 0.0F);
    }
    for (std::size_t row = 0; row < input.rows; ++row) {
      add_row_gradients(row_norms_[row], columns, input.row(row), call.output_gradient.row(row), call.gradients);
    }
  });
}

}  // namespace lockstep
