#pragma once

// Owners for what the CUDA runtime hands out.

#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "backend/streams.hpp"
#include "core/memory.hpp"

namespace lockstep {

void check_cuda(cudaError_t status, std::string_view call);

/// Releasing memory waits for the whole GPU, which may be what is stuck. A failing job leaves that to its exit.
bool may_wait_for_gpu();

/// The device's free bytes, and its total.
std::pair<std::size_t, std::size_t> device_memory_bytes();

/// The most that `allocate_device` has held at once, in whole pages.
std::size_t peak_device_bytes();

/// Neither is zeroed, and neither is null, even with no bytes. Memory that runs out is an `input` error.
Buffer allocate_device(std::size_t bytes);
Buffer allocate_pinned(std::size_t bytes);

/// By its name, or else from `own_folder` or the toolkit's. It is never closed, since the driver holds its kernels
/// until the process ends. One that is missing is an `input` error.
void* open_nvidia_library(const std::string& name, std::string_view own_folder = {});

struct DestroyCudaHandle {
  void operator()(cudaStream_t stream) const { cudaStreamDestroy(stream); }
  void operator()(cudaEvent_t event) const { cudaEventDestroy(event); }
  void operator()(cudaGraph_t graph) const { cudaGraphDestroy(graph); }
  void operator()(cudaGraphExec_t graph) const { cudaGraphExecDestroy(graph); }
};
template <class Handle>
using CudaHandle = std::unique_ptr<std::remove_pointer_t<Handle>, DestroyCudaHandle>;
using CudaEvent = CudaHandle<cudaEvent_t>;

CudaEvent make_cuda_event(unsigned flags);

class CudaGraph {
 public:
  /// Captures what `enqueue` puts in the stream, which does not run. If that throws, the stream is as it was.
  CudaGraph(cudaStream_t stream, const std::function<void()>& enqueue);

  void launch(cudaStream_t stream) const;

 private:
  CudaHandle<cudaGraphExec_t> graph_;
};

class CudaStream final : public Stream, private WorkQueue {
 public:
  CudaStream();

  cudaStream_t get() const { return stream_.get(); }
  void* native() override { return get(); }
  void follow(Request fence) override;
  Request fence() override;

 private:
  bool finished(std::uint64_t ticket) override;

  CudaHandle<cudaStream_t> stream_;
  std::vector<CudaEvent> fences_;  ///< Those after `reached_`, oldest first, and then spare ones.
  std::uint64_t issued_ = 0;
  std::uint64_t reached_ = 0;
};

}  // namespace lockstep
