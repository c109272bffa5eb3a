#pragma once

// The GPU's kernels in which a warp or a block shares a row: norms, losses and sums.

#include <cfloat>

#include "kernels/layer_norm.hpp"
#include "kernels/loss.hpp"
#include "kernels/shared_row.hpp"

namespace lockstep {

/// A layer norm, or without `centers` an RMS norm.
struct RowNormRule {
  bool centers;
  float epsilon;

  /// Two passes, since the mean of the squares loses a small variance beside a large mean.
  template <class Group>
  LOCKSTEP_HOST_DEVICE RowNorm measure(const SharedRow<Group>& row, In input) const {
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

  PackAccess access() const { return access_for(columns, {input, output, addend, other_addend}, {weight, bias}); }

  template <class Group>
  LOCKSTEP_HOST_DEVICE void operator()(const Group& group, std::size_t index) const {
    const SharedRow<Group> row{group, index * columns, columns};
    if (addend.data != nullptr) {
      row.store({const_cast<void*>(input.data), input.storage},
                [&](PackPlace at) { return row.load(addend, at) + row.load(other_addend, at); });
    }
    const RowNorm norm = rule.measure(row, input);
    row.store(output, [&](PackPlace at) {
      const Pack values = row.load(input, at);
      const Pack weights = group.load(weight, at);
      const Pack biases = bias != nullptr ? group.load(bias, at) : Pack{};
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
  bool adds;           ///< To what that holds, as where a residual stream passes the norm by.

  PackAccess access() const { return access_for(columns, {input, output_gradient, input_gradient}, {weight}); }

  template <class Group>
  LOCKSTEP_HOST_DEVICE void operator()(const Group& group, std::size_t index) const {
    const SharedRow<Group> row{group, index * columns, columns};
    const RowNorm norm = rule.measure(row, input);
    store_once(group, norms + index, norm);
    if (input_gradient.data == nullptr) return;
    const auto weighted = [&](PackPlace at) { return row.load(output_gradient, at) * group.load(weight, at); };
    const float mean_weighted = rule.centers ? row.mean(weighted) : 0;
    const float mean_projected = row.mean([&](PackPlace at) {
      const Pack values = row.load(input, at);
      return weighted(at) * make_pack([&](unsigned i) { return norm.normalized(values[i]); });
    });
    row.store(input_gradient, [&](PackPlace at) {
      const Pack values = row.load(input, at);
      const Pack own = weighted(at);
      return (adds ? row.load(input_gradient, at) : Pack{}) + make_pack([&](unsigned i) {
               return norm.input_gradient(values[i], own[i], mean_weighted, mean_projected);
             });
    });
  }
};

struct LossOperands {
  In outputs;
  std::size_t columns;
  float* row_losses;
  Out gradient;  ///< May be null.
};

/// What an online softmax knows of some logits.
struct LogitSums {
  float largest = -FLT_MAX;
  float terms = 0;  ///< The sum of their `softmax_term`s.
  float target = 0;
  float all = 0;

  LOCKSTEP_HOST_DEVICE LogitSums operator+(const LogitSums& other) const {
    const float both = fmaxf(largest, other.largest);
    return {both, terms * softmax_term(largest, both) + other.terms * softmax_term(other.largest, both),
            target + other.target, all + other.all};
  }
};

/// The softmax, the loss and its gradient, which may replace the logits. It reads a row twice. A target that is no
/// class gives NaN, which stops the job.
template <class Sharing>
struct CrossEntropyKernel : Sharing, LossOperands {
  const std::int32_t* targets;
  std::size_t classes;  ///< The other columns are padding.
  float smoothing;

  PackAccess access() const { return access_for(columns, {outputs, gradient}); }

  template <class Group>
  LOCKSTEP_HOST_DEVICE void operator()(const Group& group, std::size_t index) const {
    const SharedRow<Group> row{group, index * columns, columns};
    if (targets[index] == kIgnoredClass) {
      store_once(group, row_losses + index, 0.0F);
      if (gradient.data != nullptr) row.store(gradient, [](PackPlace) { return Pack{}; });
      return;
    }
    const auto label = static_cast<std::size_t>(targets[index]);
    const auto add = [](const LogitSums& left, const LogitSums& right) { return left + right; };
    const LogitSums sums = group.fold(pack_count(columns), LogitSums{}, add, [&](std::size_t pack) {
      const PackPlace at = group.place(pack, columns);
      return sums_of(row.load(outputs, at), at.before(classes), label);
    });
    const float terms = is_class(targets[index], classes) ? sums.terms : NAN;
    const float mean = smoothing == 0 ? 0 : sums.all / static_cast<float>(classes);
    store_once(group, row_losses + index,
               cross_entropy(smoothed_logit(sums.target, mean, smoothing), sums.largest, terms));
    if (gradient.data == nullptr) return;
    const float share = 1 / terms;
    const float spread = smoothing / static_cast<float>(classes);
    row.store(gradient, [&](PackPlace at) {
      const Pack logits = row.load(outputs, at);
      const unsigned count = at.before(classes).count;
      return make_pack([&](unsigned i) {
        const float excess =
            softmax_term(logits[i], sums.largest) * share - spread - (label - at.first == i ? 1 - smoothing : 0.0F);
        return i < count ? excess : 0.0F;
      });
    });
  }

  LOCKSTEP_HOST_DEVICE static LogitSums sums_of(const Pack& pack, PackPlace of_classes, std::size_t label) {
    const Pack logits = make_pack([&](unsigned i) { return i < of_classes.count ? pack[i] : -INFINITY; });
    LogitSums sums;
    for (unsigned i = 0; i < kPack; ++i) sums.largest = fmaxf(sums.largest, logits[i]);
    for (unsigned i = 0; i < kPack; ++i) {
      sums.terms += softmax_term(logits[i], sums.largest);
      sums.target = label - of_classes.first == i ? logits[i] : sums.target;
    }
    sums.all = of_classes.sum([&](unsigned i) { return pack[i]; });
    return sums;
  }
};

template <class Element>
struct MeanLossKernel : WarpPerItem, LossOperands {
  In targets;

  template <class Group>
  LOCKSTEP_HOST_DEVICE void operator()(const Group& group, std::size_t index) const {
    const SharedRow<Group> row{group, index * columns, columns};
    store_once(group, row_losses + index, row.mean([&](PackPlace at) {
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

  template <class Group>
  LOCKSTEP_HOST_DEVICE void operator()(const Group& group, std::size_t index) const {
    const SharedRow<Group> row{group, index * row_stride, columns};
    const float largest = row.largest(values);
    const auto last = static_cast<float>(columns - 1);
    const auto smaller = [](float left, float right) { return fminf(left, right); };
    store_once(group, places + index, group.fold(columns, last, smaller, [&](std::size_t at) {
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

  PackAccess access() const { return access_for(count, {values, subtracted}); }

  template <class Group>
  LOCKSTEP_HOST_DEVICE void operator()(const Group& group, std::size_t run) const {
    const std::size_t left = count - run * kRun;
    const SharedRow<Group> row{group, run * kRun, left > kRun ? std::size_t{kRun} : left};
    store_once(group, sums + run, row.sum([&](PackPlace at) {
      const Pack own = row.load(values, at) - (subtracted.data != nullptr ? row.load(subtracted, at) : Pack{});
      return squares ? own * own : own;
    }));
  }
};

struct SoftmaxKernel : WarpPerItem {
  In input;
  std::size_t columns;
  Out output;

  template <class Group>
  LOCKSTEP_HOST_DEVICE void operator()(const Group& group, std::size_t item) const {
    const SharedRow<Group> row{group, item * columns, columns};
    const float largest = row.largest(input);
    const auto terms = [&](PackPlace at) {
      const Pack values = row.load(input, at);
      return make_pack([&](unsigned i) { return std::exp(values[i] - largest); });
    };
    const float share = 1 / row.sum(terms);
    row.store(output, [&](PackPlace at) { return terms(at) * share; });
  }
};

struct SoftmaxGradientKernel : WarpPerItem {
  In output;
  In output_gradient;
  std::size_t columns;
  Out input_gradient;

  template <class Group>
  LOCKSTEP_HOST_DEVICE void operator()(const Group& group, std::size_t item) const {
    const SharedRow<Group> row{group, item * columns, columns};
    const float mean = row.sum([&](PackPlace at) { return row.load(output, at) * row.load(output_gradient, at); });
    row.store(input_gradient, [&](PackPlace at) {
      return row.load(output, at) * (row.load(output_gradient, at) - make_pack([&](unsigned) { return mean; }));
    });
  }
};

}  // namespace lockstep
