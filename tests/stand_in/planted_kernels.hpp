#pragma once

#include <cuda_runtime_api.h>

namespace stand_in {

enum class Planted {
  nothing,
  two_writers,
  two_blocks,
  read_then_write,
  no_barrier,
  stale_shared,
  overrun,
  misaligned,
  parted_warp,
  parted_block
};

inline constexpr unsigned kPlantedThreads = 64;

/// Without a fault, it reverses each of two runs of `kPlantedThreads` values, and swaps neighbours.
cudaError_t launch_planted(Planted fault, float* values, cudaStream_t stream);

}  // namespace stand_in
