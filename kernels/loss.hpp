#pragma once

// The pieces of the losses. None overflows on a large logit.

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "kernels/activation.hpp"
#include "kernels/host_device.hpp"

namespace lockstep {

struct BinaryCrossEntropy {
  template <class T>
  LOCKSTEP_HOST_DEVICE static T loss(const T& logit, const T& target) {
    using std::abs;
    using std::exp;
    using std::log1p;
    return relu(logit) - logit * target + log1p(exp(-abs(logit)));
  }

  template <class T>
  LOCKSTEP_HOST_DEVICE static T gradient(const T& logit, const T& target) {
    return sigmoid(logit) - target;
  }
};

struct SquaredError {
  template <class T>
  LOCKSTEP_HOST_DEVICE static T loss(const T& output, const T& target) {
    return (output - target) * (output - target);
  }

  template <class T>
  LOCKSTEP_HOST_DEVICE static T gradient(const T& output, const T& target) {
    return 2.0F * (output - target);
  }
};

/// A class's softmax probability, times the sum of these terms over its row.
template <class T>
LOCKSTEP_HOST_DEVICE T softmax_term(const T& logit, float largest_logit) {
  using std::exp;
  return exp(logit - largest_logit);
}

/// A row with this class has no loss and no gradient. The value is PyTorch's ignore_index.
inline constexpr std::int32_t kIgnoredClass = -100;

LOCKSTEP_HOST_DEVICE bool is_class(std::int32_t target, std::size_t classes) {
  return target >= 0 && static_cast<std::size_t>(target) < classes;
}

/// What stands in for the target's logit when `smoothing` of the target is spread over all classes.
LOCKSTEP_HOST_DEVICE float smoothed_logit(float target_logit, float mean_logit, float smoothing) {
  return (1 - smoothing) * target_logit + smoothing * mean_logit;
}

LOCKSTEP_HOST_DEVICE float cross_entropy(float target_logit, float largest_logit, float term_sum) {
  return (largest_logit - target_logit) + std::log(term_sum);
}

}  // namespace lockstep
