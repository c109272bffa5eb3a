#pragma once

// Operations on sequences of tokens. Their matrices have a row for each token.

#include <cmath>
#include <cstdint>

#include "backend/tensor.hpp"
#include "kernels/dropout.hpp"
#include "kernels/sequences.hpp"

namespace lockstep::op {

// A lookup's `listed` ids are on the host.

/// A token without an entry leaves its row of the output as it is.
struct Embed {
  Lookup lookup;
  ConstMatrix table;  ///< It may be in 16 bits.
  Matrix output;
};

struct EmbeddingGradient {
  Lookup lookup;
  ConstMatrix output_gradient;
  Matrix table_gradient;
  Write write = Write::replace;
};

/// Exchanges the `chosen` columns of `matrix` with those of `other`, which has as many.
struct SwapColumns {
  Matrix matrix;
  std::span<const std::int32_t> chosen;  ///< On the host.
  Matrix other;
};

/// Rotary positions: in each head, element i and element i + half turn by `position * frequencies[i]`.
struct Rotate {
  ConstMatrix input;
  Sequences sequences;
  std::span<const float> frequencies;  ///< On the host. Negated, they give the gradient.
  Matrix output;
};

/// Each run of `count / kv_count` heads of queries shares one of keys and values.
struct Heads {
  std::size_t count = 1;
  std::size_t kv_count = 1;
  std::size_t width = 1;

  float scale() const { return 1 / std::sqrt(static_cast<float>(width)); }  ///< Of the scores.
  auto operator<=>(const Heads&) const = default;
};

/// The three may be columns of one matrix. The strides are from row to row.
template <class T>
struct QueryKeyValue {
  T* query = nullptr;
  T* key = nullptr;
  T* value = nullptr;
  std::size_t query_stride = 0;
  std::size_t key_stride = 0;  ///< Of the values too.
  Storage storage = Storage::fp32;
};

struct AttentionInputs {
  Heads heads;
  Sequences sequences;
  QueryKeyValue<const float> values;
  DropoutMask mask;        ///< Of each sample's [heads x length x length] probabilities.
  std::size_t window = 0;  ///< As in `first_in_window`.
  bool is_causal = true;   ///< Otherwise each query sees its whole sequence, and there is no window or cache.
};

/// The scores are scaled by 1 / sqrt(width). If the sequences have `places`, there is no dropout, and `logsumexps` has
/// room for [count x length] rows.
struct Attend {
  AttentionInputs inputs;
  Matrix output;
  float* logsumexps;  ///< For each row and head, in the back end's order, the logarithm of its softmax's divisor.

  /// Null, or for each position its keys and then its values. Earlier ones are read from here, and these are added.
  float* cache = nullptr;
};

struct AttentionGradients {
  AttentionInputs inputs;
  const float* logsumexps;
  ConstMatrix output_gradient;
  QueryKeyValue<float> gradients;  ///< Each is null if it is not wanted.
  ConstMatrix output;
};

}  // namespace lockstep::op
