#pragma once

// Operations on sequences of tokens. Their matrices have a row for each token.

#include <cstdint>

#include "backend/tensor.hpp"
#include "kernels/dropout.hpp"

namespace lockstep::op {

/// How the rows fall into sequences.
struct Sequences {
  std::size_t length = 1;
  std::size_t first_position = 0;  ///< Above 0 only for one sequence that goes on from a cache.

  std::size_t position(std::size_t row) const { return first_position + row % length; }
};

/// Which row of a table each token takes: that of its id, or with null `ids`, that of its position. It must have one.
struct Lookup {
  const std::int32_t* ids = nullptr;
  Sequences sequences;

  std::size_t entry(std::size_t row) const { return ids == nullptr ? sequences.position(row) : ids[row]; }
};

struct Embed {
  Lookup lookup;
  ConstMatrix table;
  Matrix output;
};

struct EmbeddingGradient {
  Lookup lookup;
  ConstMatrix output_gradient;
  Matrix table_gradient;
  Write write = Write::replace;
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
};

/// The three may be columns of one matrix. The steps are from row to row.
template <class T>
struct QueryKeyValue {
  T* query = nullptr;
  T* key = nullptr;
  T* value = nullptr;
  std::size_t query_step = 0;
  std::size_t key_step = 0;  ///< Of the values too.
};

struct AttentionInputs {
  Heads heads;
  Sequences sequences;
  QueryKeyValue<const float> values;
  DropoutMask mask;  ///< Of each sample's [heads x length x length] probabilities.
};

/// Causal, and scaled by 1 / sqrt(width). Its scratch memory grows with the length, and not with the square.
struct Attend {
  AttentionInputs inputs;
  Matrix output;
  float* log_sums;  ///< For each row and head, the logarithm of its softmax's divisor.

  /// Null, or for each position its keys and then its values. Earlier ones are read from here, and these are added.
  float* cache = nullptr;
};

struct AttentionGradients {
  AttentionInputs inputs;
  const float* log_sums;
  ConstMatrix output_gradient;
  QueryKeyValue<float> gradients;  ///< Each is null if it is not wanted.
};

}  // namespace lockstep::op
