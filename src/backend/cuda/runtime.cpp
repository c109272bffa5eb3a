#include "backend/cuda/runtime.hpp"

#include <algorithm>
#include <bit>
#include <exception>

#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {

void check_cuda(cudaError_t status, std::string_view call) {
  if (status == cudaSuccess) return;
  throw_error(FailureKind::internal, "{} failed with CUDA error {}: {}", call, static_cast<int>(status),
              cudaGetErrorString(status));
}

bool may_wait_for_gpu() { return std::uncaught_exceptions() == 0; }

std::size_t free_device_bytes() {
  std::size_t free = 0;
  std::size_t total = 0;
  check_cuda(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  return free;
}

Buffer allocate_device(std::size_t bytes) {
  void* data = nullptr;
  const cudaError_t status = cudaMalloc(&data, std::max<std::size_t>(bytes, 1));
  if (status == cudaErrorMemoryAllocation) {
    refuse(
        "not enough memory on the GPU: {} more is needed, and {} is free. Lower --batch-size, use a smaller model or "
        "more GPUs, or see with nvidia-smi what else uses this one.",
        format_bytes(static_cast<double>(bytes)), format_bytes(static_cast<double>(free_device_bytes())));
  }
  check_cuda(status, "cudaMalloc");
  return {data, bytes, [](std::byte* owned) {
            if (may_wait_for_gpu()) cudaFree(owned);
          }};
}

Buffer allocate_pinned(std::size_t bytes) {
  void* data = nullptr;
  const cudaError_t status = cudaHostAlloc(&data, std::max<std::size_t>(bytes, 1), cudaHostAllocDefault);
  if (status == cudaErrorMemoryAllocation) {
    refuse("not enough host memory to pin {} for copies to and from the GPU", format_bytes(static_cast<double>(bytes)));
  }
  check_cuda(status, "cudaHostAlloc");
  return {data, bytes, [](std::byte* owned) {
            if (may_wait_for_gpu()) cudaFreeHost(owned);
          }};
}

std::byte* Scratch::take_bytes(std::size_t bytes) {
  if (buffers_.empty() || buffers_.back().as<std::byte>().size() < bytes) {
    buffers_.push_back(allocate_device(std::bit_ceil(bytes)));
  }
  return buffers_.back().as<std::byte>().data();
}

CudaStream::CudaStream() {
  cudaStream_t stream = nullptr;
  check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
  stream_.reset(stream);
}

CudaStream::Event CudaStream::make_event() {
  cudaEvent_t event = nullptr;
  check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
  return Event(event);
}

// The wait refers to the event's last record, so the event may be used again at once.
void CudaStream::follow(Request fence) {
  if (fence.queue == nullptr) return;
  const auto& leader = static_cast<const CudaStream&>(*fence.queue);
  if (fence.ticket <= leader.reached_) return;
  check_cuda(cudaStreamWaitEvent(get(), leader.fences_[fence.ticket - leader.reached_ - 1].get(), 0),
             "cudaStreamWaitEvent");
}

Request CudaStream::fence() {
  if (issued_ - reached_ == fences_.size()) finished(issued_);  // Takes back the events of dropped requests.
  if (issued_ - reached_ == fences_.size()) fences_.push_back(make_event());
  check_cuda(cudaEventRecord(fences_[issued_ - reached_].get(), get()), "cudaEventRecord");
  return {this, ++issued_};
}

bool CudaStream::finished(std::uint64_t ticket) {
  for (; reached_ < ticket; ++reached_) {
    const cudaError_t status = cudaEventQuery(fences_.front().get());
    if (status == cudaErrorNotReady) return false;
    check_cuda(status, "work on the GPU");
    std::rotate(fences_.begin(), fences_.begin() + 1, fences_.end());
  }
  return true;
}

}  // namespace lockstep
