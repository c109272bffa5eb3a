#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "backend/cuda/cuda_backend_class.hpp"
#include "core/text.hpp"

namespace lockstep {

CudaBackend::CudaBackend(GpuOffer gpu, CudaSettings settings) : gpu_(std::move(gpu)), settings_(std::move(settings)) {}

std::string CudaBackend::description() const {
  return fmt::format("CUDA, {}, {}", gpu_.name, name_in(kPrecisionNames, settings_.precision));
}

Buffer CudaBackend::allocate(std::size_t bytes) {
  Buffer buffer = allocate_device(bytes);
  clear(buffer.as<std::byte>());
  return buffer;
}

Buffer CudaBackend::allocate_readback(std::size_t bytes) {
  Buffer buffer = allocate_pinned(bytes);
  std::ranges::fill(buffer.as<std::byte>(), std::byte{0});
  return buffer;
}

void CudaBackend::clear(std::span<std::byte> bytes) {
  if (!bytes.empty()) check_cuda(cudaMemsetAsync(bytes.data(), 0, bytes.size(), stream_.get()), "cudaMemsetAsync");
}

void CudaBackend::upload(std::span<std::byte> target, const Writer& write) {
  if (target.empty()) return write({});
  Staging& staging = staging_[uploads_++ % staging_.size()];
  if (staging.memory.as<std::byte>().size() < target.size()) {
    // Freeing the old memory waits for the GPU, so that wait is made first, where the watchdog sees it.
    settings_.wait(fence());
    staging.memory = allocate_pinned(target.size());
  }
  settings_.wait(staging.copied);
  const std::span<std::byte> source = staging.memory.as<std::byte>().first(target.size());
  write(source);
  check_cuda(cudaMemcpyAsync(target.data(), source.data(), source.size(), cudaMemcpyHostToDevice, stream_.get()),
             "cudaMemcpyAsync to the GPU");
  staging.copied = fence();
}

void CudaBackend::download(std::span<std::byte> target, std::span<const std::byte> source) {
  if (source.empty()) return;
  check_cuda(cudaMemcpyAsync(target.data(), source.data(), source.size(), cudaMemcpyDeviceToHost, stream_.get()),
             "cudaMemcpyAsync from the GPU");
}

// Half is left for scratch memory and for the libraries, which allocate as they meet new shapes.
std::size_t CudaBackend::spare_bytes() const { return free_device_bytes() / 2 / settings_.ranks_on_gpu; }

std::unique_ptr<Backend> make_cuda_backend(const GpuOffer& gpu, const CudaSettings& settings) {
  check_cuda(cudaSetDevice(gpu.index), "cudaSetDevice");
  // A thread that spun inside the driver would look to the watchdog as if it were computing.
  check_cuda(cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync), "cudaSetDeviceFlags");
  return std::make_unique<CudaBackend>(gpu, settings);
}

}  // namespace lockstep
