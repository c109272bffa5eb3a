#pragma once

// The GPU's kernels in which a thread works alone. An item is an element of the result.

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "kernels/activation.hpp"
#include "kernels/dropout.hpp"
#include "kernels/gate.hpp"
#include "kernels/grid.hpp"
#include "kernels/layer_norm.hpp"
#include "kernels/update.hpp"

namespace lockstep {

/// Of floats or classes, by their bits.
struct GatherKernel : ThreadPerItem {
  const std::uint32_t* table;
  const std::uint64_t* rows;
  std::size_t columns;
  std::uint32_t* output;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t at) const {
    output[at] = table[rows[at / columns] * columns + at % columns];
  }
};

/// To the nearest, ties to even. NaN is set apart, since rounding its bits could give infinity or zero.
LOCKSTEP_HOST_DEVICE std::uint16_t round_to_bf16(float value) {
  std::uint32_t bits = 0;
  memcpy(&bits, &value, sizeof(bits));
  if ((bits & 0x7fffffffU) > 0x7f800000U) return 0x7fc0;
  return static_cast<std::uint16_t>((bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);
}

struct Bf16Kernel : ThreadPerItem {
  const float* input;
  std::uint16_t* output;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t at) const { output[at] = round_to_bf16(input[at]); }
};

struct BiasKernel : ThreadPerItem {
  const float* bias;
  std::size_t columns;
  float* values;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t at) const { values[at] += bias[at % columns]; }
};

/// It may work in place, as may its gradient.
template <Activation Kind>
struct ActivationKernel : ThreadPerItem {
  const float* input;
  float* output;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t at) const { output[at] = activation_output<Kind>(input[at]); }
};

template <Activation Kind>
struct ActivationGradientKernel : ThreadPerItem {
  const float* input;
  const float* output;
  const float* output_gradient;
  float* input_gradient;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t at) const {
    input_gradient[at] = activation_input_gradient<Kind>(input[at], output[at], output_gradient[at]);
  }
};

struct DropoutKernel : ThreadPerItem {
  DropoutMask mask;
  const float* input;
  std::size_t columns;
  float* output;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t at) const { output[at] = input[at] * mask.factor(at, columns); }
};

struct ScaleRowsKernel : ThreadPerItem {
  const float* factors;
  std::size_t columns;
  float* values;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t at) const { values[at] *= factors[at / columns]; }
};

struct AddKernel : ThreadPerItem {
  const float* left;
  const float* right;  ///< May be null.
  bool applies_relu;
  float* output;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t at) const {
    const float sum = right == nullptr ? left[at] : left[at] + right[at];
    output[at] = applies_relu ? relu(sum) : sum;
  }
};

/// Of matrices that follow each other, each `rows` by `columns`.
struct TransposeKernel : ThreadPerItem {
  const float* input;
  std::size_t rows;
  std::size_t columns;
  float* output;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t at) const {
    const std::size_t within = at % (rows * columns);
    output[at] = input[at - within + within % rows * columns + within / rows];
  }
};

/// Sums each run of `kRun` rows into one row. With `norms`, each value is first multiplied by the normalised `input`.
struct ColumnSumKernel : ThreadPerItem {
  static constexpr std::size_t kRun = 128;

  const float* values;
  std::size_t rows;
  std::size_t columns;
  const float* input = nullptr;
  const RowNorm* norms = nullptr;
  float* sums = nullptr;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t at) const {
    const std::size_t first = at / columns * kRun;
    const std::size_t end = first + kRun < rows ? first + kRun : rows;
    float sum = 0;
    for (std::size_t row = first, from = first * columns + at % columns; row < end; ++row, from += columns) {
      sum += norms == nullptr ? values[from] : values[from] * norms[row].normalized(input[from]);
    }
    sums[at] = sum;
  }
};

struct GateKernel : ThreadPerItem {
  const StepSums* sums;
  GateRule rule;
  Gate* gate;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t /*only*/) const { decide_gate(*sums, rule, *gate); }
};

struct UpdateKernel : ThreadPerItem {
  UpdateRule rule;
  const Gate* gate;
  const float* gradients;
  float* weights;
  float* first_moment;
  float* second_moment;

  LOCKSTEP_HOST_DEVICE void operator()(std::size_t at) const {
    if (gate->poisoned) return;
    const float gradient = gate->scale * gradients[at];
    switch (rule.kind) {
      case UpdateKind::sgd:
        return sgd_update(rule, gradient, weights[at]);
      case UpdateKind::sgd_momentum:
        return sgd_momentum_update(rule, gradient, weights[at], first_moment[at]);
      case UpdateKind::sgd_nesterov:
        return sgd_nesterov_update(rule, gradient, weights[at], first_moment[at]);
      case UpdateKind::adam:
        return adam_update(rule, gradient, weights[at], first_moment[at], second_moment[at]);
      case UpdateKind::ftrl:
        return ftrl_update(rule, gradient, weights[at], first_moment[at], second_moment[at]);
    }
  }
};

}  // namespace lockstep
