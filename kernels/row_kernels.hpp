#pragma once

// The GPU's kernels in which a warp shares a row: norms, losses and sums.

#include "kernels/layer_norm.hpp"
#include "kernels/loss.hpp"
#include "kernels/warp_row.hpp"

namespace lockstep {

/// A layer norm, or without `centers` an RMS norm.
struct RowNormRule {
  bool centers;
  float epsilon;

  /// Two passes, since the mean of the squares loses a small variance beside a large mean.
  template <class Warp>
  LOCKSTEP_HOST_DEVICE RowNorm measure(const WarpRow<Warp>& row, In input) const {
    const float mean = centers ? row.mean(input, [](float value) { return value; }) : 0;
    return row_norm(mean, row.mean(input, [&](float value) { return (value - mean) * (value - mean); }), epsilon);
  }
};

struct RowNormKernel : WarpPerItem {
  RowNormRule rule;
  In input;
  const float* weight;
  const float* bias;  ///< May be null.
  std::size_t columns;
  Out output;
  In addend = {};  ///< Null, or one of two tensors whose sum is first written to `input`.
  In other_addend = {};

  template <class Warp>
  LOCKSTEP_HOST_DEVICE void operator()(const Warp& warp, std::size_t index) const {
    const WarpRow<Warp> row{warp, index * columns, columns};
    if (addend.data != nullptr) {
      row.store({const_cast<void*>(input.data), input.storage},
                [&](PackPlace at) { return row.load(addend, at) + row.load(other_addend, at); });
    }
    const RowNorm norm = rule.measure(row, input);
    row.store(output, [&](PackPlace at) {
      const Pack values = row.load(input, at);
      const Pack weights = In{weight}.load(at);
      const Pack biases = bias != nullptr ? In{bias}.load(at) : Pack{};
      return make_pack([&](unsigned i) { return norm.output(values[i], weights[i], biases[i]); });
    });
  }
};

/// Also leaves each row's norm, for the weight's gradient.
struct RowNormGradientKernel : WarpPerItem {
  RowNormRule rule;
  In input;
  const float* weight;
  In output_gradient;
  std::size_t columns;
  RowNorm* norms;
  Out input_gradient;  ///< May be null.

  template <class Warp>
  LOCKSTEP_HOST_DEVICE void operator()(const Warp& warp, std::size_t index) const {
    const WarpRow<Warp> row{warp, index * columns, columns};
    const RowNorm norm = rule.measure(row, input);
    store_once(warp, norms + index, norm);
    if (input_gradient.data == nullptr) return;
    const auto weighted = [&](PackPlace at) { return row.load(output_gradient, at) * In{weight}.load(at); };
    const float mean_weighted = rule.centers ? row.mean(weighted) : 0;
    const float mean_projected = row.mean([&](PackPlace at) {
      const Pack values = row.load(input, at);
      return weighted(at) * make_pack([&](unsigned i) { return norm.normalized(values[i]); });
    });
    row.store(input_gradient, [&](PackPlace at) {
      const Pack values = row.load(input, at);
      const Pack own = weighted(at);
      return make_pack(
          [&](unsigned i) { return norm.input_gradient(values[i], own[i], mean_weighted, mean_projected); });
    });
  }
};

struct LossOperands {
  In outputs;
  std::size_t columns;
  float* row_losses;
  Out gradient;  ///< May be null.
};

/// The softmax, the loss and its gradient, which may replace the logits. A target that is no class gives NaN, which
/// stops the job, instead of a read outside the row.
struct CrossEntropyKernel : WarpPerItem, LossOperands {
  const std::int32_t* targets;
  std::size_t classes;  ///< The other columns are padding.
  float smoothing;

  template <class Warp>
  LOCKSTEP_HOST_DEVICE void operator()(const Warp& warp, std::size_t index) const {
    const WarpRow<Warp> row{warp, index * columns, classes};
    if (targets[index] == kIgnoredClass) {
      store_once(warp, row_losses + index, 0.0F);
      if (gradient.data != nullptr)
        WarpRow<Warp>{warp, row.start, columns}.store(gradient, [](PackPlace) { return Pack{}; });
      return;
    }
    const bool valid = is_class(targets[index], classes);
    const std::size_t label = valid ? static_cast<std::size_t>(targets[index]) : 0;
    // One lane reads it for all, before another overwrites it.
    const float target_logit = warp_sum(warp, 1, [&](std::size_t) { return outputs[row.start + label]; });
    const float largest = row.largest(outputs);
    const auto term = [&](float logit) { return softmax_term(logit, largest); };
    const float term_sum = row.sum(outputs, term) + (valid ? 0.0F : NAN);
    const float mean = smoothing == 0 ? 0 : row.mean(outputs, [](float logit) { return logit; });
    store_once(warp, row_losses + index,
               cross_entropy(smoothed_logit(target_logit, mean, smoothing), largest, term_sum));
    if (gradient.data == nullptr) return;
    const float share = 1 / term_sum;
    const float spread = smoothing / static_cast<float>(classes);
    WarpRow<Warp>{warp, row.start, columns}.store(gradient, [&](PackPlace at) {
      const Pack logits = row.load(outputs, at);
      return make_pack([&](unsigned i) {
        const std::size_t column = at.first + i;
        return column >= classes ? 0.0F : term(logits[i]) * share - spread - (column == label ? 1 - smoothing : 0.0F);
      });
    });
  }
};

template <class Element>
struct MeanLossKernel : WarpPerItem, LossOperands {
  In targets;

  template <class Warp>
  LOCKSTEP_HOST_DEVICE void operator()(const Warp& warp, std::size_t index) const {
    const WarpRow<Warp> row{warp, index * columns, columns};
    store_once(warp, row_losses + index, row.mean([&](PackPlace at) {
      const Pack values = row.load(outputs, at);
      const Pack wanted = row.load(targets, at);
      return make_pack([&](unsigned i) { return Element::loss(values[i], wanted[i]); });
    }));
    if (gradient.data == nullptr) return;
    const float share = 1 / static_cast<float>(columns);
    row.store(gradient, [&](PackPlace at) {
      const Pack values = row.load(outputs, at);
      const Pack wanted = row.load(targets, at);
      return make_pack([&](unsigned i) { return Element::gradient(values[i], wanted[i]) * share; });
    });
  }
};

struct ArgMaxKernel : WarpPerItem {
  In values;
  std::size_t row_stride;
  std::size_t columns;
  float* places;

  template <class Warp>
  LOCKSTEP_HOST_DEVICE void operator()(const Warp& warp, std::size_t index) const {
    const WarpRow<Warp> row{warp, index * row_stride, columns};
    const float largest = row.largest(values);
    const auto last = static_cast<float>(columns - 1);
    const auto smaller = [](float left, float right) { return fminf(left, right); };
    store_once(warp, places + index, warp.fold(columns, last, smaller, [&](std::size_t at) {
      return values[row.start + at] == largest ? static_cast<float>(at) : last;
    }));
  }
};

/// Sums each run of `kRun` values, or their squares.
struct SumKernel : WarpPerItem {
  static constexpr std::size_t kRun = 2048;

  In values;
  std::size_t count;
  bool squares;
  In subtracted = {};  ///< From the values, unless it is null.
  float* sums = nullptr;

  template <class Warp>
  LOCKSTEP_HOST_DEVICE void operator()(const Warp& warp, std::size_t run) const {
    const std::size_t left = count - run * kRun;
    const WarpRow<Warp> row{warp, run * kRun, left > kRun ? std::size_t{kRun} : left};
    store_once(warp, sums + run, row.sum([&](PackPlace at) {
      const Pack own = row.load(values, at) - (subtracted.data != nullptr ? row.load(subtracted, at) : Pack{});
      return squares ? own * own : own;
    }));
  }
};

}  // namespace lockstep
