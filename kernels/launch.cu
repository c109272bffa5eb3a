// The only code that a GPU alone can run: one entry point, and a warp's shuffles.

#include "kernels/launch.hpp"

namespace lockstep {
namespace {

struct DeviceWarp {
  unsigned lane;

  template <class Action>
  LOCKSTEP_HOST_DEVICE void each(std::size_t count, const Action& action) const {
    for_lane(lane, count, action);
  }

  template <class Combine, class Term>
  LOCKSTEP_HOST_DEVICE float fold(std::size_t count, float value, const Combine& combine, const Term& term) const {
    for_lane(lane, count, [&](std::size_t at) { value = combine(value, term(at)); });
#ifdef __CUDA_ARCH__
    for (int distance = kWarpLanes / 2; distance > 0; distance /= 2) {
      value = combine(value, __shfl_xor_sync(0xffffffffU, value, distance));
    }
#endif
    return value;
  }
};

template <class Kernel>
__global__ void __launch_bounds__(kBlockThreads) run_kernel(const Kernel kernel, const std::size_t items) {
  run_thread(kernel, items, {gridDim.x, blockIdx.x, threadIdx.x}, DeviceWarp{threadIdx.x % kWarpLanes});
}

// Not <<<>>>, whose status would have to be told apart from the errors that other libraries leave behind.
template <class Kernel>
cudaError_t launch(Kernel kernel, std::size_t items, cudaStream_t stream) {
  void* arguments[] = {&kernel, &items};
  return cudaLaunchKernel(run_kernel<Kernel>, block_count(items, Kernel::kLanes), kBlockThreads, arguments, 0, stream);
}

}  // namespace

cudaError_t launch_kernel(const AnyKernel& kernel, std::size_t items, cudaStream_t stream) {
  return std::visit([&](const auto& chosen) { return launch(chosen, items, stream); }, kernel);
}

}  // namespace lockstep
