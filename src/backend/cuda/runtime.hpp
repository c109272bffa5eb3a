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

std::size_t free_device_bytes();

/// Neither is zeroed, and neither is null, even with no bytes. Memory that runs out is an `input` error.
Buffer allocate_device(std::size_t bytes);
Buffer allocate_pinned(std::size_t bytes);

/// Device memory for a call's intermediate values.
class Scratch {
 public:
  /// Earlier results stay valid, since queued work may still use them.
  template <class T>
  T* take(std::size_t count) {
    return reinterpret_cast<T*>(take_bytes(count * sizeof(T)));
  }

 private:
  std::byte* take_bytes(std::size_t bytes);

  std::vector<Buffer> buffers_;  ///< Each is at least twice the size of the one before.
};

class CudaStream final : public Stream, private WorkQueue {
 public:
  CudaStream();

  cudaStream_t get() const { return stream_.get(); }
  void* native() const override { return get(); }
  void follow(Request fence) override;
  Request fence() override;

 private:
  struct Destroy {
    void operator()(cudaStream_t stream) const { cudaStreamDestroy(stream); }
    void operator()(cudaEvent_t event) const { cudaEventDestroy(event); }
  };
  using Event = std::unique_ptr<CUevent_st, Destroy>;

  static Event make_event();
  bool finished(std::uint64_t ticket) override;

  std::unique_ptr<CUstream_st, Destroy> stream_;
  std::vector<Event> fences_;  ///< Those after `reached_`, oldest first, and then spare ones.
  std::uint64_t issued_ = 0;
  std::uint64_t reached_ = 0;
};

}  // namespace lockstep
