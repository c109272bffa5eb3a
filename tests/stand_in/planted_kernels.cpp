#include "stand_in/planted_kernels.hpp"

#include "stand_in/cuda_on_host.hpp"

namespace stand_in {
namespace {

struct PlantedKernel {
  Planted fault;
  float* values;
};

__global__ void run(const PlantedKernel kernel, std::size_t /*items*/) {
  using enum Planted;
  __shared__ float shared[kPlantedThreads];
  const Planted fault = kernel.fault;
  const unsigned thread = threadIdx.x;
  float* const own =
      kernel.values + (fault == two_blocks ? 0 : blockIdx.x * kPlantedThreads) + (fault == overrun ? 1 : 0);
  if (fault == misaligned) *reinterpret_cast<uint4*>(own + 1) = uint4{0, 0, 0, 0};
  if (fault != stale_shared || blockIdx.x == 0) shared[thread] = own[thread];
  if (fault == parted_block && thread >= kPlantedThreads / 2) return;
  if (fault != no_barrier) __syncthreads();
  const float value =
      fault == read_then_write ? own[0] : shared[fault == no_barrier ? 0 : kPlantedThreads - 1 - thread];
  if (fault == parted_warp && thread % 2 == 1) return;
  own[fault == two_writers ? thread / 2 : thread] = __shfl_xor_sync(0xffffffffU, value, 1);
}

}  // namespace

cudaError_t launch_planted(Planted fault, float* values, cudaStream_t stream) {
  PlantedKernel kernel{fault, values};
  std::size_t items = 0;
  void* arguments[] = {&kernel, &items};
  return cudaLaunchKernel(run, 2, kPlantedThreads, arguments, 0, stream);
}

}  // namespace stand_in
