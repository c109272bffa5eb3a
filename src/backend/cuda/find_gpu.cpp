#include <fmt/format.h>

#include <cstdlib>

#include "backend/cuda/cublas_lt.hpp"
#include "backend/cuda/cuda_backend.hpp"
#include "backend/cuda/runtime.hpp"
#include "core/error.hpp"

namespace lockstep {
namespace {

constexpr int kOldestCapability = 75;
constexpr int kBf16Capability = 80;

std::string version_text(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

std::string why_none_is_visible() {
  const char* const list = std::getenv("CUDA_VISIBLE_DEVICES");
  return list == nullptr ? "the driver finds no GPU"
                         : fmt::format("no GPU is visible with CUDA_VISIBLE_DEVICES={}", list);
}

GpuOffer look_for_gpu(int place_on_host) {
  int driver = 0;
  check_cuda(cudaDriverGetVersion(&driver), "cudaDriverGetVersion");
  if (driver == 0) return {.problem = "NVIDIA's driver is not installed"};

  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorNoDevice || status == cudaErrorStubLibrary || (status == cudaSuccess && count == 0)) {
    return {.problem = why_none_is_visible()};
  }
  if (status == cudaErrorInsufficientDriver) {
    refuse("the driver is for CUDA {}, and this lockstep was built with CUDA {}", version_text(driver),
           version_text(CUDART_VERSION));
  }
  check_cuda(status, "cudaGetDeviceCount");

  const int index = place_on_host % count;
  cudaDeviceProp properties{};
  check_cuda(cudaGetDeviceProperties(&properties, index), "cudaGetDeviceProperties");
  const std::string name = properties.name;
  const int capability = 10 * properties.major + properties.minor;
  if (capability < kOldestCapability) {
    refuse("the {} has compute capability {}.{}, and lockstep needs 7.5", name, properties.major, properties.minor);
  }
  cublas_lt();
  std::string id;
  for (const char byte : properties.uuid.bytes) id += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  const std::string bus_id =
      fmt::format("{:04X}:{:02X}:{:02X}.0", properties.pciDomainID, properties.pciBusID, properties.pciDeviceID);
  return {.present = true,
          .index = index,
          .name = name,
          .id = id,
          .bus_id = bus_id,
          .has_bf16 = capability >= kBf16Capability,
          .visible = count};
}

}  // namespace

bool has_gpu_driver() {
  int version = 0;
  return cudaDriverGetVersion(&version) == cudaSuccess && version != 0;
}

GpuOffer find_gpu(int place_on_host) {
  try {
    return look_for_gpu(place_on_host);
  } catch (const Error& error) {
    return {.problem = error.what(), .present = true};
  }
}

}  // namespace lockstep
