// The one entry point, and all that uses a GPU's shuffles, shared memory and barriers.

#include <type_traits>

#include "kernels/launch.hpp"

namespace lockstep {
namespace {

constexpr unsigned kBlockWarps = kBlockThreads / kWarpLanes;
constexpr unsigned kMaxFoldedFloats = 4;

[[maybe_unused]] __device__ float* floats_of_warps() {
  __shared__ float floats[kBlockWarps * kMaxFoldedFloats];
  return floats;
}

[[maybe_unused]] __device__ float* floats_of_block() {
  __shared__ float floats[kSharedFloats];
  return floats;
}

/// Replaces each float of a struct by `change(float, index)`.
template <class T, class Change>
__device__ T map_floats(T value, const Change& change) {
  static_assert(sizeof(T) <= kMaxFoldedFloats * sizeof(float));
  float floats[kMaxFoldedFloats];
  memcpy(floats, &value, sizeof value);
  for (unsigned i = 0; i * sizeof(float) < sizeof value; ++i) floats[i] = change(floats[i], i);
  memcpy(static_cast<void*>(&value), floats, sizeof value);
  return value;
}

/// As grid.hpp describes it. nvcc's pass for the host never calls it, and may not see its device code.
template <unsigned Lanes, class Packs>
struct ThreadGroup : Packs {
  unsigned lane;

  template <class Action>
  LOCKSTEP_HOST_DEVICE void each(std::size_t count, const Action& action) const {
    for (std::size_t at = lane; at < count; at += Lanes) action(at);
  }

  template <class T, class Combine, class Term>
  LOCKSTEP_HOST_DEVICE T fold(std::size_t count, T value, const Combine& combine, const Term& term) const {
    LOCKSTEP_UNROLL(4)
    for (std::size_t at = lane; at < count; at += Lanes) value = combine(value, term(at));
#ifdef __CUDA_ARCH__
    for (unsigned distance = kWarpLanes / 2; distance > 0; distance /= 2)
      value = combine(
          value, map_floats(value, [&](float own, unsigned) { return __shfl_xor_sync(0xffffffffU, own, distance); }));
    if constexpr (Lanes == kBlockThreads) {
      float* const floats = floats_of_warps();
      if (lane % kWarpLanes == 0)
        map_floats(value,
                   [&](float own, unsigned i) { return floats[lane / kWarpLanes * kMaxFoldedFloats + i] = own; });
      __syncthreads();
      for (unsigned warp = 0; warp < kBlockWarps; ++warp) {
        const T theirs = map_floats(value, [&](float, unsigned i) { return floats[warp * kMaxFoldedFloats + i]; });
        value = warp == 0 ? theirs : combine(value, theirs);
      }
      __syncthreads();
    }
#endif
    return value;
  }

  LOCKSTEP_HOST_DEVICE void sync() const {
#ifdef __CUDA_ARCH__
    __syncthreads();
#endif
  }

  LOCKSTEP_HOST_DEVICE float* shared() const {
#ifdef __CUDA_ARCH__
    return floats_of_block();
#else
    return nullptr;
#endif
  }
};

// The lanes of a group get the same items, so they never part.
template <class Kernel, class Packs>
__global__ void __launch_bounds__(kBlockThreads) run_kernel(const Kernel kernel, const std::size_t items) {
  const std::size_t stride = std::size_t{gridDim.x} * (kBlockThreads / Kernel::kLanes);
  const std::size_t first = (std::size_t{blockIdx.x} * kBlockThreads + threadIdx.x) / Kernel::kLanes;
  for (std::size_t item = first; item < items; item += stride) {
    if constexpr (std::is_invocable_v<Kernel, std::size_t>) {
      kernel(item);
    } else {
      kernel(ThreadGroup<Kernel::kLanes, Packs>{{}, threadIdx.x % Kernel::kLanes}, item);
    }
  }
}

template <class Kernel, class = void>
constexpr bool kPicksAccess = false;
template <class Kernel>
constexpr bool kPicksAccess<Kernel, std::void_t<decltype(&Kernel::access)>> = true;

// Not <<<>>>, whose status would have to be told apart from the errors that other libraries leave behind.
template <class Kernel>
cudaError_t launch(Kernel kernel, std::size_t items, cudaStream_t stream) {
  void (*entry)(Kernel, std::size_t) = run_kernel<Kernel, CheckedPacks>;
  if constexpr (kPicksAccess<Kernel>) {
    if (kernel.access() == PackAccess::whole_fp32) entry = run_kernel<Kernel, WholePacks<Storage::fp32>>;
    if (kernel.access() == PackAccess::whole_bf16) entry = run_kernel<Kernel, WholePacks<Storage::bf16>>;
  }
  void* arguments[] = {&kernel, &items};
  return cudaLaunchKernel(entry, block_count(items, Kernel::kLanes), kBlockThreads, arguments, 0, stream);
}

}  // namespace

cudaError_t launch_kernel(const AnyKernel& kernel, std::size_t items, cudaStream_t stream) {
  return std::visit([&](const auto& chosen) { return launch(chosen, items, stream); }, kernel);
}

}  // namespace lockstep
