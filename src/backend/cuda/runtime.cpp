#include "backend/cuda/runtime.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <bit>
#include <exception>
#include <filesystem>

#include "backend/backend.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {

namespace {

std::size_t held_bytes = 0;
std::size_t peak_bytes = 0;

}  // namespace

void check_cuda(cudaError_t status, std::string_view call) {
  if (status == cudaSuccess) return;
  throw_error(FailureKind::internal, "{} failed with CUDA error {}: {}", call, static_cast<int>(status),
              cudaGetErrorString(status));
}

bool may_wait_for_gpu() { return std::uncaught_exceptions() == 0; }

std::pair<std::size_t, std::size_t> device_memory_bytes() {
  std::size_t free = 0;
  std::size_t total = 0;
  check_cuda(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  return {free, total};
}

std::size_t peak_device_bytes() { return peak_bytes; }

Buffer allocate_device(std::size_t bytes) {
  void* data = nullptr;
  const cudaError_t status = cudaMalloc(&data, std::max<std::size_t>(bytes, 1));
  if (status == cudaErrorMemoryAllocation) {
    refuse(
        "{} on the GPU: {} more is needed, and {} is free. See with nvidia-smi what else uses it, or "
        "try --precision bf16-mixed, a shorter --context or, in training, a smaller --micro-batch-size.",
        kNotEnoughMemory, format_bytes(static_cast<double>(bytes)),
        format_bytes(static_cast<double>(device_memory_bytes().first)));
  }
  check_cuda(status, "cudaMalloc");
  const std::size_t taken = bytes > kDevicePageBytes / 2 ? round_up(bytes, kDevicePageBytes) : bytes;
  peak_bytes = std::max(peak_bytes, held_bytes += taken);
  return {data, bytes, [taken](std::byte* owned) {
            held_bytes -= taken;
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

void* open_nvidia_library(const std::string& name, std::string_view own_folder) {
  if (void* const library = dlopen(name.c_str(), RTLD_NOW)) return library;
  const std::string reason = dlerror();
  for (const std::filesystem::path folder : {own_folder, std::string_view(LOCKSTEP_CUDA_LIBRARY_DIR)}) {
    if (void* const library = dlopen((folder / name).c_str(), RTLD_NOW)) return library;
  }
  refuse("{} cannot be loaded ({}); add its folder to LD_LIBRARY_PATH", name, reason);
}

CudaEvent make_cuda_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check_cuda(cudaEventCreateWithFlags(&event, flags), "cudaEventCreateWithFlags");
  return CudaEvent(event);
}

// In the global mode, a call on one of NCCL's threads could spoil the capture.
CudaGraph::CudaGraph(cudaStream_t stream, const std::function<void()>& enqueue) {
  check_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "cudaStreamBeginCapture");
  std::exception_ptr failure;
  try {
    enqueue();
  } catch (...) {
    failure = std::current_exception();
  }
  cudaGraph_t captured = nullptr;
  const cudaError_t status = cudaStreamEndCapture(stream, &captured);
  const CudaHandle<cudaGraph_t> owner(captured);
  if (failure) std::rethrow_exception(failure);
  check_cuda(status, "cudaStreamEndCapture");
  cudaGraphExec_t graph = nullptr;
  check_cuda(cudaGraphInstantiateWithFlags(&graph, captured, 0), "cudaGraphInstantiateWithFlags");
  graph_.reset(graph);
}

void CudaGraph::launch(cudaStream_t stream) const {
  check_cuda(cudaGraphLaunch(graph_.get(), stream), "cudaGraphLaunch");
}

CudaStream::CudaStream() {
  cudaStream_t stream = nullptr;
  check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
  stream_.reset(stream);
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
  if (issued_ - reached_ == fences_.size()) fences_.push_back(make_cuda_event(cudaEventDisableTiming));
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
