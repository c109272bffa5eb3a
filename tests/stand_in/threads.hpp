#pragma once

#include <vector_types.h>

#include <cstddef>
#include <string>
#include <vector>

extern uint3 threadIdx, blockIdx, gridDim;

namespace stand_in {

struct Launch {
  std::string kernel;
  unsigned blocks;
  unsigned threads;
  std::vector<std::byte> parameters;
  void (*run_thread)(const void* parameters);
};

/// Runs the blocks one after another, and each thread as a fiber, under the race detector. Returns the bytes moved.
std::size_t run_grid(const Launch& launch);

// For a thread. Each switches to the others until they have come as far.
float shuffle_xor(float value, unsigned distance);
void sync_threads();

}  // namespace stand_in
