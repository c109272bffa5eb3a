#pragma once

// The inner loop of the thin matmuls, in the widest vectors that this processor has.

#include <cstddef>

namespace lockstep {

inline constexpr std::size_t kTileRows = 6;
inline constexpr std::size_t kMaxTileColumns = 64;

/// result [rows x columns] = left [rows x depth] * right [depth x columns], summed in registers. Strides are in floats.
struct TileMatmul {
  std::size_t rows = 0;     ///< At most `kTileRows`.
  std::size_t columns = 0;  ///< At most `TileKernel::max_columns`.
  std::size_t depth = 0;

  const float* left = nullptr;
  std::size_t left_row_stride = 0;
  std::size_t left_depth_stride = 1;

  const float* right = nullptr;  ///< Its rows are contiguous, and are read in whole vectors.
  std::size_t right_depth_stride = 0;

  float* result = nullptr;
  std::size_t result_row_stride = 0;
  bool accumulate = false;
  bool bypass_cache = false;  ///< For a result too large to stay there. `TileKernel::finish` must follow.

  /// Memory that a later tile needs, fetched a step at a time during this one. It need not be valid.
  const float* upcoming = nullptr;
  std::size_t upcoming_stride = 0;
};

struct TileKernel {
  std::size_t vector_floats;
  std::size_t max_columns;
  void (*multiply)(const TileMatmul&);
  void (*finish)();
};

TileKernel best_tile_kernel();

}  // namespace lockstep
