#pragma once

// The loops that take most of a step, in the widest vectors that this processor has. Strides are in elements.

#include <cstddef>
#include <span>

#include "backend/cpu/matmul.hpp"
#include "backend/ops/elementwise.hpp"

namespace lockstep {

/// A matrix in memory, or part of one.
struct Strided {
  const void* data = nullptr;
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::size_t stride = 0;
  Storage storage = Storage::fp32;
};

/// A matmul whose right factor fits the second-level cache. It is computed in tiles that fit the registers.
struct MatmulBlock {
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::size_t depth = 0;
  Factor left;

  /// Panels of `SimdKernels::panel_columns` columns. Their rows are read in whole vectors.
  const float* right = nullptr;
  std::size_t right_stride = 0;
  std::size_t panel_stride = 0;

  float* result = nullptr;
  std::size_t result_stride = 0;
  bool accumulate = false;
  Epilogue epilogue;
  bool bypasses_cache = false;  ///< For a result that is too large to stay there.

  /// What later blocks will read. It is fetched into the cache bit by bit, behind the arithmetic.
  Strided upcoming_right;
  Strided upcoming_left;
};

/// Attention's scores for some queries, with a row for each key and a column for each query. The rows are padded to
/// whole vectors. Query `i` sees the keys up to `first_diagonal + i`, and no more than `window` of them.
struct AttentionScores {
  std::size_t keys = 0;
  std::size_t stride = 0;
  std::size_t first_diagonal = 0;
  std::size_t window = 0;
  float scale = 1;
};

/// x * sigmoid(linear * x + cubic * x^3), which is SiLU or GELU's tanh form.
struct SigmoidGate {
  float linear = 1;
  float cubic = 0;
};

struct SimdKernels {
  std::size_t vector_floats;
  std::size_t panel_columns;

  void (*multiply_block)(const MatmulBlock& block);

  /// For a left factor of up to `kMaxThinRows` rows. It reads the right one once, where it lies, and has no epilogue.
  void (*multiply_thin)(const Matmul& matmul);

  /// Widen `source` or its transpose into rows of `stride` floats. They pad each row with zeros to whole vectors.
  void (*pack)(Strided source, float* target, std::size_t stride);
  void (*pack_transposed)(Strided source, float* target, std::size_t stride);

  /// Like `pack_transposed`, without the padding.
  void (*transpose)(Strided source, float* target, std::size_t stride);

  /// Replaces each score by exp(scale * score - the largest of its query's), and gives those largest and the sums.
  void (*exponentiate_scores)(const AttentionScores& shape, float* scores, float* largest, float* sums);
  /// Replaces the scores by the probabilities, and the probabilities' gradients by those of the scores. `means` has
  /// each query's mean of those gradients, weighted by the probabilities.
  void (*softmax_gradients)(const AttentionScores& shape, const float* logsumexps, const float* means, float* scores,
                            float* gradients);

  /// Returns the sum of exp(value - offset), and writes the terms if `terms` is not null. They may replace the values.
  float (*sum_exponentials)(std::span<const float> values, float offset, float* terms);

  // An element's bits do not depend on its place. The result may replace an argument.
  void (*gate)(SigmoidGate gate, std::span<const float> input, float* output);
  void (*gate_gradient)(SigmoidGate gate, std::span<const float> input, const float* output_gradient,
                        float* input_gradient);
  void (*swiglu)(op::SwiGlu call, Range elements);
  void (*swiglu_gradients)(op::SwiGluGradients call, Range elements);
};

inline constexpr std::size_t kTileRows = 6;
inline constexpr std::size_t kMaxThinRows = 4;

// Each is defined beside its kernels.
void choose_block_kernel(SimdKernels& kernels);
void choose_thin_kernel(SimdKernels& kernels);
void choose_pack_kernels(SimdKernels& kernels);
void choose_exponential_kernels(SimdKernels& kernels);

inline SimdKernels best_simd_kernels() {
  SimdKernels kernels{};
  choose_block_kernel(kernels);
  choose_thin_kernel(kernels);
  choose_pack_kernels(kernels);
  choose_exponential_kernels(kernels);
  return kernels;
}

}  // namespace lockstep
