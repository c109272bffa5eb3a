#pragma once

// The GPU's kernels in which a warp shares a row. A warp has two calls, which all its lanes make together:
//   each(count, action)                 calls `action` once for each place, on one lane or another
//   fold(count, start, combine, term)   combines all places' terms in a fixed order, and gives every lane the result

#include <cmath>
#include <cstddef>

#include "kernels/grid.hpp"
#include "kernels/layer_norm.hpp"
#include "kernels/loss.hpp"

namespace lockstep {

template <class Warp, class T>
LOCKSTEP_HOST_DEVICE void store_once(const Warp& warp, T* target, const T& value) {
  warp.each(1, [&](std::size_t) { *target = value; });
}

/// Two passes, since the mean of the squares loses a small variance beside a large mean.
template <class Warp>
LOCKSTEP_HOST_DEVICE RowNorm measure_row(const Warp& warp, const float* row, std::size_t columns) {
  const float mean = warp_mean(warp, columns, [&](std::size_t at) { return row[at]; });
  return row_norm(mean, warp_mean(warp, columns, [&](std::size_t at) { return (row[at] - mean) * (row[at] - mean); }));
}

struct LayerNormKernel : WarpPerItem {
  const float* input;
  const float* weight;
  const float* bias;
  std::size_t columns;
  float* output;

  template <class Warp>
  LOCKSTEP_HOST_DEVICE void operator()(const Warp& warp, std::size_t row) const {
    const float* const in = input + row * columns;
    const RowNorm norm = measure_row(warp, in, columns);
    warp.each(columns, [&](std::size_t at) { output[row * columns + at] = norm.output(in[at], weight[at], bias[at]); });
  }
};

/// Also leaves each row's norm, for the weight's gradient.
struct LayerNormGradientKernel : WarpPerItem {
  const float* input;
  const float* weight;
  const float* output_gradient;
  std::size_t columns;
  RowNorm* norms;
  float* input_gradient;  ///< May be null.

  template <class Warp>
  LOCKSTEP_HOST_DEVICE void operator()(const Warp& warp, std::size_t row) const {
    const float* const in = input + row * columns;
    const RowNorm norm = measure_row(warp, in, columns);
    store_once(warp, norms + row, norm);
    if (input_gradient == nullptr) return;
    const auto weighted = [&](std::size_t at) { return output_gradient[row * columns + at] * weight[at]; };
    const float mean_weighted = warp_mean(warp, columns, weighted);
    const float mean_projected =
        warp_mean(warp, columns, [&](std::size_t at) { return norm.normalized(in[at]) * weighted(at); });
    warp.each(columns, [&](std::size_t at) {
      input_gradient[row * columns + at] = norm.input_gradient(in[at], weighted(at), mean_weighted, mean_projected);
    });
  }
};

struct LossOperands {
  const float* outputs;
  std::size_t columns;
  float* row_losses;
  float* gradient;  ///< May be null.
};

/// A target that is no class gives NaN, which stops the job, instead of a read outside the row.
struct CrossEntropyKernel : WarpPerItem, LossOperands {
  const std::int32_t* targets;
  float smoothing;

  template <class Warp>
  LOCKSTEP_HOST_DEVICE void operator()(const Warp& warp, std::size_t row) const {
    const float* const logits = outputs + row * columns;
    const auto larger = [](float left, float right) { return fmaxf(left, right); };
    const float largest = warp.fold(columns, logits[0], larger, [&](std::size_t at) { return logits[at]; });
    const auto term = [&](std::size_t at) { return softmax_term(logits[at], largest); };
    const bool valid = is_class(targets[row], columns);
    const std::size_t label = valid ? static_cast<std::size_t>(targets[row]) : 0;
    const float term_sum = warp_sum(warp, columns, term) + (valid ? 0.0F : NAN);
    const float mean = smoothing == 0 ? 0 : warp_mean(warp, columns, [&](std::size_t at) { return logits[at]; });
    store_once(warp, row_losses + row,
               cross_entropy(smoothed_logit(logits[label], mean, smoothing), largest, term_sum));
    if (gradient == nullptr) return;
    const float spread = smoothing / static_cast<float>(columns);
    warp.each(columns, [&](std::size_t at) {
      gradient[row * columns + at] = term(at) / term_sum - spread - (at == label ? 1 - smoothing : 0.0F);
    });
  }
};

template <class Element>
struct MeanLossKernel : WarpPerItem, LossOperands {
  const float* targets;

  template <class Warp>
  LOCKSTEP_HOST_DEVICE void operator()(const Warp& warp, std::size_t row) const {
    const std::size_t first = row * columns;
    const auto loss = [&](std::size_t at) { return Element::loss(outputs[first + at], targets[first + at]); };
    store_once(warp, row_losses + row, warp_mean(warp, columns, loss));
    if (gradient == nullptr) return;
    const float share = 1 / static_cast<float>(columns);
    warp.each(columns, [&](std::size_t at) {
      gradient[first + at] = Element::gradient(outputs[first + at], targets[first + at]) * share;
    });
  }
};

/// Sums each run of `kRun` values, or their squares.
struct SumKernel : WarpPerItem {
  static constexpr std::size_t kRun = 2048;

  const float* values;
  std::size_t count;
  bool squares;
  float* sums = nullptr;

  template <class Warp>
  LOCKSTEP_HOST_DEVICE void operator()(const Warp& warp, std::size_t run) const {
    const float* const own = values + run * kRun;
    const std::size_t left = count - run * kRun;
    const auto term = [&](std::size_t at) { return squares ? own[at] * own[at] : own[at]; };
    store_once(warp, sums + run, warp_sum(warp, left > kRun ? std::size_t{kRun} : left, term));
  }
};

}  // namespace lockstep
