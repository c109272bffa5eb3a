// Stands in for libcuda.so.1, with the signatures of cuda.h. It has three GPUs, of which the last has no peer access.
// It heeds CUDA_VISIBLE_DEVICES, and cuInit returns STAND_IN_CUDA_ERROR if that is set.

#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <vector>

namespace {

constexpr int kInvalidValue = 1;
constexpr int kNoDevice = 100;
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
  std::snprintf(bus_id, size, "0000:%02X:00.0", device);
  return 0;
}

int cuDeviceCanAccessPeer(int* can_access, int device, int peer) {
  *can_access = device != peer && device < 2 && peer < 2 ? 1 : 0;
  return 0;
}

int cuGetErrorName(int error, const char** name) {
  *name = error == kDriverMismatch ? "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH" : nullptr;
  return *name != nullptr ? 0 : kInvalidValue;
}
}
