#pragma once

// What nvcc would supply, so that a host's compiler can compile a file of kernels. Compile that with -fsanitize=thread.

#include <cuda_runtime_api.h>

#include <typeinfo>

#include "stand_in/race_detector.hpp"
#include "stand_in/runtime.hpp"
#include "stand_in/threads.hpp"

namespace stand_in {

/// A GPU moves one of these in a single instruction, which needs an aligned address.
struct alignas(16) Uint4 {
  Uint4(unsigned first, unsigned second, unsigned third, unsigned fourth) : x(first), y(second), z(third), w(fourth) {}
  Uint4(const Uint4& other) { *this = other; }
  Uint4& operator=(const Uint4& other) {
    require_aligned(this, sizeof(Uint4));
    require_aligned(&other, sizeof(Uint4));
    x = other.x, y = other.y, z = other.z, w = other.w;
    return *this;
  }

  unsigned x, y, z, w;
};

}  // namespace stand_in

#undef __global__
#undef __launch_bounds__
#undef __shared__
#define __global__
#define __launch_bounds__(...)
#define __shared__ [[gnu::section("stand_in_shared")]] static
#define __CUDA_ARCH__ 750  // The oldest, for which the kernels have no inline PTX.
#define uint4 stand_in::Uint4

inline float __shfl_xor_sync(unsigned /*all_lanes*/, float value, unsigned distance) {
  return stand_in::shuffle_xor(value, distance);
}
inline void __syncthreads() { stand_in::sync_threads(); }

template <class Kernel>
cudaError_t cudaLaunchKernel(void (*entry)(Kernel, std::size_t), unsigned blocks, unsigned threads, void** arguments,
                             std::size_t /*dynamic_shared_bytes*/, cudaStream_t stream) {
  struct Parameters {
    void (*entry)(Kernel, std::size_t);
    Kernel kernel;
    std::size_t items;
  } const own{entry, *static_cast<Kernel*>(arguments[0]), *static_cast<std::size_t*>(arguments[1])};
  const auto run_thread = [](const void* copy) {
    const auto& given = *static_cast<const Parameters*>(copy);
    given.entry(given.kernel, given.items);
  };
  return stand_in::launch(typeid(Kernel), blocks, threads, {reinterpret_cast<const std::byte*>(&own), sizeof own},
                          run_thread, stream);
}
