#pragma once

#include <optional>

#include "backend/tensor.hpp"
#include "core/norm_groups.hpp"
#include "kernels/layer_norm.hpp"

namespace lockstep::op {

/// A weight and a bias for each column or channel, or their gradients.
template <class T>
struct NormView {
  T* weight = nullptr;
  T* bias = nullptr;
};

struct LayerNorm {
  ConstMatrix input;
  NormView<const float> layer;
  Matrix output;
  float epsilon = kLayerNormEpsilon;
};

struct LayerNormGradients {
  ConstMatrix input;
  const float* weight;
  ConstMatrix output_gradient;
  NormView<float> gradients;  ///< Null if they are not wanted, like the input's.
  Matrix input_gradient;
  Write write = Write::replace;  ///< Of the parameters' gradients.
  Write input_write = Write::replace;
  float epsilon = kLayerNormEpsilon;
};

/// output = input / sqrt(the row's mean square + epsilon) * weight
struct RmsNorm {
  ConstMatrix input;
  const float* weight;
  float epsilon;
  Matrix output;
};

struct RmsNormGradients {
  ConstMatrix input;
  const float* weight;
  float epsilon;
  ConstMatrix output_gradient;
  float* weight_gradient;  ///< Null if it is not wanted, like the input's.
  Matrix input_gradient;
  Write write = Write::replace;  ///< Of the parameters' gradients.
  Write input_write = Write::replace;

  /// One routine serves both norms. To it, this is a layer norm without a bias.
  LayerNormGradients as_layer_norm() const {
    return {input, weight, output_gradient, {weight_gradient}, input_gradient, write, input_write, epsilon};
  }
};

/// As torch.nn.GroupNorm: each sample's channels are normalised in `groups` runs, over all its pixels.
struct GroupNorm {
  ConstTensor input;
  std::size_t groups;
  NormView<const float> layer;
  float epsilon;
  Tensor output;
  RowNorm* saved;  ///< For each group of each sample.
};

struct GroupNormGradients {
  ConstTensor input;
  std::size_t groups;
  const float* weight;
  const RowNorm* saved;
  ConstTensor output_gradient;
  NormView<float> gradients;  ///< Null if they are not wanted, like the input's.
  Tensor input_gradient;
  Write write = Write::replace;
};

/// Over each row.
struct Softmax {
  ConstMatrix input;
  Matrix output;
};

struct SoftmaxGradient {
  ConstMatrix output;
  ConstMatrix output_gradient;
  Matrix input_gradient;
};

/// A mean and a variance for each channel, or sums of them.
template <class T>
struct Moments {
  T* mean = nullptr;
  T* variance = nullptr;
};

/// Where batch norm gets its means and variances: from each group of samples, or else from the running ones.
struct NormSource {
  std::optional<NormGroups> groups;
  Moments<const float> running;
  float* saved = nullptr;  ///< For each group, the channels' means and then their biased variances.
};

/// Writes `source.saved` too.
struct BatchNorm {
  ConstTensor input;
  NormView<const float> layer;
  NormSource source;
  Fused after;
  Tensor output;
};

struct BatchNormGradients {
  ConstTensor input;
  const float* weight;
  NormSource source;
  ConstTensor output_gradient;
  NormView<float> gradients;  ///< These, the statistics and the input's gradient are each null if not wanted.
  Moments<float> statistics;  ///< The groups' means and unbiased variances, each times its samples, added up.
  Tensor input_gradient;
  Write write = Write::replace;
};

}  // namespace lockstep::op
