// Stands in for libcuda.so.1, with the signatures of cuda.h. It has three GPUs, of which the last has no peer access.
// It heeds CUDA_VISIBLE_DEVICES, and cuInit returns STAND_IN_CUDA_ERROR if that is set. With STAND_IN_CUDA_MIG,
// the three are instances of one.

#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sstream>
#include <vector>

namespace {

constexpr int kInvalidValue = 1;
constexpr int kNoDevice = 100;
constexpr int kNotReady = 600;
constexpr int kDriverMismatch = 803;

std::vector<int> visible;

}  // namespace

extern "C" {

int cuInit(unsigned /*flags*/) {
  if (const char* const error = std::getenv("STAND_IN_CUDA_ERROR")) return std::atoi(error);
  const char* const list = std::getenv("CUDA_VISIBLE_DEVICES");
  std::istringstream numbers(list != nullptr ? list : "0,1,2");
  for (int gpu = 0; numbers >> gpu && gpu >= 0 && gpu < 3; numbers.ignore()) visible.push_back(gpu);
  return visible.empty() ? kNoDevice : 0;
}

int cuDriverGetVersion(int* version) {
  *version = 12040;
  return 0;
}

int cuDeviceGetCount(int* count) {
  *count = static_cast<int>(visible.size());
  return 0;
}

int cuDeviceGet(int* device, int ordinal) {
  *device = visible.at(ordinal);
  return 0;
}

int cuDeviceGetName(char* name, int size, int /*device*/) {
  std::snprintf(name, size, "Stand-in");
  return 0;
}

int cuDeviceGetPCIBusId(char* bus_id, int size, int device) {
  std::snprintf(bus_id, size, "0000:%02X:00.0", std::getenv("STAND_IN_CUDA_MIG") != nullptr ? 0 : device);
  return 0;
}

int cuDeviceGetUuid_v2(unsigned char* uuid, int device) {
  std::memset(uuid, device, 16);
  return 0;
}

int cuStreamQuery(void* /*stream*/) {
  static int queries = 0;
  return ++queries < 10 ? kNotReady : 0;
}

int cuDeviceCanAccessPeer(int* can_access, int device, int peer) {
  *can_access = device != peer && device < 2 && peer < 2 ? 1 : 0;
  return 0;
}

int cuDevicePrimaryCtxRetain(void** context, int /*device*/) {
  *context = &visible;
  return 0;
}

int cuCtxSetCurrent(void* context) { return context == &visible ? 0 : kInvalidValue; }

int cuMemAlloc_v2(unsigned long long* address, std::size_t bytes) {
  *address = std::bit_cast<unsigned long long>(new char[bytes]);
  return 0;
}

int cuMemcpyHtoD_v2(unsigned long long target, const void* source, std::size_t bytes) {
  std::memcpy(std::bit_cast<void*>(target), source, bytes);
  return 0;
}

int cuMemcpyDtoH_v2(void* target, unsigned long long source, std::size_t bytes) {
  std::memcpy(target, std::bit_cast<const void*>(source), bytes);
  return 0;
}

int cuGetErrorName(int error, const char** name) {
  *name = error == kDriverMismatch ? "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH" : nullptr;
  return *name != nullptr ? 0 : kInvalidValue;
}
}
