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
  int visible = 0;  ///< How many there are to choose from.
};

/// Cheaper than `find_gpu`, which starts the driver and loads cuBLASLt.
bool has_gpu_driver();

/// A host's ranks take its visible GPUs in turn. It opens no GPU, and is quick where there is no driver.
GpuOffer find_gpu(int place_on_host);

struct CudaSettings {
  Precision precision = Precision::fp32;
  int ranks_on_gpu = 1;
  std::function<void(Request)> wait;  ///< How the back end waits for the GPU, when it must.

  bool tunes = true;    ///< Else it keeps to the plain twins: no epilogues, fusing, cuDNN or graphs.
  std::string profile;  ///< Empty, or a file for each kernel's time.
  std::function<void(const std::string&)> note = [](const std::string&) {};  ///< For what holds on all ranks.
  std::function<void(const std::string&)> warn = [](const std::string&) {};  ///< For what went wrong on this one.
};

inline Storage activation_storage(Precision precision) {
  return precision == Precision::bf16_mixed ? Storage::bf16 : Storage::fp32;
}

/// How far apart two right ways to one result may be, as a share of its length.
inline float rounding_tolerance(Precision precision) {
  return precision == Precision::fp32 ? 2e-4F : precision == Precision::tf32 ? 5e-3F : 3e-2F;
}

/// Makes `gpu` the calling thread's device. All calls must come from that thread.
std::unique_ptr<Backend> make_cuda_backend(const GpuOffer& gpu, const CudaSettings& settings);

}  // namespace lockstep
