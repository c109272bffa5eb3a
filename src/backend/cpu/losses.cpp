#include <limits>

#include "backend/cpu/cpu_backend_class.hpp"
#include "backend/cpu/lanes.hpp"
#include "core/error.hpp"
#include "kernels/loss.hpp"

namespace lockstep {
namespace {

// A target that is no class gives NaN, which stops the job, instead of a read outside the row.
float cross_entropy_row(const SimdKernels& kernels, const float* logits, std::size_t classes, std::int32_t target,
                        float smoothing, float* gradient) {
  const Range row{0, classes};
  if (!is_class(target, classes)) {
    const float result = target == kIgnoredClass ? 0 : std::numeric_limits<float>::quiet_NaN();
    if (gradient != nullptr) std::fill_n(gradient, classes, result);
    return result;
  }
  const auto label = static_cast<std::size_t>(target);
  const float largest = largest_of({logits, classes});
  const float mean = smoothing == 0 ? 0 : mean_lanes(row, kUnchanged, logits);
  const float target_logit = smoothed_logit(logits[label], mean, smoothing);
  const float term_sum = kernels.sum_exponentials({logits, classes}, largest, gradient);
  if (gradient != nullptr) {
    const float spread = smoothing / static_cast<float>(classes);
    const auto excess = [=](const Lanes& term) -> Lanes { return term / term_sum - spread; };
    map_lanes(row, gradient, excess, gradient);
    gradient[label] -= 1 - smoothing;
  }
  return cross_entropy(target_logit, largest, term_sum);
}

void cross_entropy_rows(const SimdKernels& kernels, const op::ComputeLoss& call, Range rows) {
  for (std::size_t row = rows.begin; row < rows.end; ++row) {
    float* const gradient = call.gradient.data != nullptr ? call.gradient.row(row) : nullptr;
    call.row_losses[row] = cross_entropy_row(kernels, call.outputs.row(row), call.outputs.columns,
                                             call.targets.classes[row], call.smoothing, gradient);
  }
}

template <class Element>
void mean_loss_rows(const SimdKernels& /*kernels*/, const op::ComputeLoss& call, Range rows) {
  const std::size_t columns = call.outputs.columns;
  const auto loss = [](const Lanes& output, const Lanes& target) { return Element::loss(output, target); };
  if (columns == 1) {
    map_lanes(rows, call.row_losses, loss, call.outputs.data, call.targets.values);
  } else {
    for (std::size_t row = rows.begin; row < rows.end; ++row) {
      call.row_losses[row] = mean_lanes({0, columns}, loss, call.outputs.row(row), call.targets.values + row * columns);
    }
  }
  if (call.gradient.data == nullptr) return;
  const auto gradient = [share = 1 / static_cast<float>(columns)](const Lanes& output, const Lanes& target) -> Lanes {
    return Element::gradient(output, target) * share;
  };
  map_lanes({rows.begin * columns, rows.end * columns}, call.gradient.data, gradient, call.outputs.data,
            call.targets.values);
}

using RowsFunction = void (*)(const SimdKernels&, const op::ComputeLoss&, Range);

RowsFunction rows_function(Loss kind) {
  switch (kind) {
    case Loss::ce:
      return cross_entropy_rows;
    case Loss::bce:
      return mean_loss_rows<BinaryCrossEntropy>;
    case Loss::mse:
      return mean_loss_rows<SquaredError>;
    case Loss::automatic:
      break;
  }
  throw_error(FailureKind::internal, "the loss must be chosen before it is computed");
}

}  // namespace

void CpuBackend::compute(const op::ComputeLoss& call) {
  const auto compute_rows = rows_function(call.kind);
  team_.run({call.outputs.rows, 2 * kTranscendentalCost * call.outputs.columns},
            [&](Range rows) { compute_rows(kernels_, call, rows); });
}

void CpuBackend::compute(const op::Softmax& call) {
  const Range columns{0, call.input.columns};
  team_.run({call.input.rows, kTranscendentalCost * columns.size()}, [&](Range rows) {
    for (std::size_t row = rows.begin; row < rows.end; ++row) {
      const std::span input(call.input.row(row), columns.size());
      float* const output = call.output.row(row);
      const float share = 1 / kernels_.sum_exponentials(input, largest_of(input), output);
      map_lanes(columns, output, [=](const Lanes& term) -> Lanes { return term * share; }, output);
    }
  });
}

void CpuBackend::compute(const op::SoftmaxGradient& call) {
  const Range columns{0, call.output.columns};
  team_.run({call.output.rows, 2 * columns.size()}, [&](Range rows) {
    for (std::size_t row = rows.begin; row < rows.end; ++row) {
      const auto product = [](const Lanes& output, const Lanes& gradient) -> Lanes { return output * gradient; };
      const float mean = sum_lanes(columns, product, call.output.row(row), call.output_gradient.row(row));
      const auto own = [=](const Lanes& output, const Lanes& gradient) -> Lanes { return output * (gradient - mean); };
      map_lanes(columns, call.input_gradient.row(row), own, call.output.row(row), call.output_gradient.row(row));
    }
  });
}

void CpuBackend::compute(const op::ArgMax& call) {
  for (std::size_t row = 0; row < call.values.rows; ++row) {
    const float* const values = call.values.row(row);
    call.places[row] =
        static_cast<float>(std::max_element(values, values + call.values.columns - call.padding) - values);
  }
}

}  // namespace lockstep
