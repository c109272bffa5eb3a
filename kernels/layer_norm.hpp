#pragma once

#include <cmath>

#include "kernels/host_device.hpp"

namespace lockstep {

inline constexpr float kLayerNormEpsilon = 1e-5F;
inline constexpr float kBatchNormEpsilon = 1e-5F;

/// How one row is normalised.
struct RowNorm {
  float mean = 0;
  float inverse_stddev = 1;

  template <class T>
  LOCKSTEP_HOST_DEVICE T normalized(const T& input) const {
    return (input - mean) * inverse_stddev;
  }

  template <class T>
  LOCKSTEP_HOST_DEVICE T output(const T& input, const T& weight, const T& bias) const {
    return normalized(input) * weight + bias;
  }

  /// `weighted` is the output's gradient times the weight. `mean_weighted` is its mean over the row, and
  /// `mean_projected` that of its product with the normalised input.
  template <class T>
  LOCKSTEP_HOST_DEVICE T input_gradient(const T& input, const T& weighted, float mean_weighted,
                                        float mean_projected) const {
    return (weighted - mean_weighted - normalized(input) * mean_projected) * inverse_stddev;
  }
};

/// `variance` is the biased one.
LOCKSTEP_HOST_DEVICE RowNorm row_norm(float mean, float variance, float epsilon) {
  return {mean, 1 / std::sqrt(variance + epsilon)};
}

}  // namespace lockstep
