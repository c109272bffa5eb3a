#include "backend/cuda/cuda_backend.hpp"
#include "core/error.hpp"

namespace lockstep {

bool has_gpu_driver() { return false; }

GpuOffer find_gpu(int /*place_on_host*/) { return {.problem = "this lockstep was built without the CUDA Toolkit"}; }

std::unique_ptr<Backend> make_cuda_backend(const GpuOffer& /*gpu*/, const CudaSettings& /*settings*/) {
  refuse("{}", find_gpu(0).problem);
}

}  // namespace lockstep
