#pragma once

#include <functional>
#include <memory>
#include <string>

#include "backend/backend.hpp"

namespace lockstep {

/// The GPU that a rank would use.
struct GpuOffer {
  std::string problem;   ///< Why there is none to use; otherwise empty.
  bool present = false;  ///< A driver is installed and may have GPUs, so a problem is worth a remark.
  int index = 0;         ///< Among the visible ones.
  std::string name;
  std::string id;      ///< Its UUID.
  std::string bus_id;  ///< MIG instances of one GPU share it.
  bool has_bf16 = false;
};

/// A host's ranks take its visible GPUs in turn. It opens no GPU, and is quick where there is no driver.
GpuOffer find_gpu(int place_on_host);

struct CudaSettings {
  Precision precision = Precision::fp32;
  int ranks_on_gpu = 1;
  std::function<void(Request)> wait;  ///< How the back end waits for the GPU, when it must.
};

/// Makes `gpu` the calling thread's device. All calls must come from that thread.
std::unique_ptr<Backend> make_cuda_backend(const GpuOffer& gpu, const CudaSettings& settings);

}  // namespace lockstep
