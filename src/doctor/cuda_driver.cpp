#include "doctor/cuda_driver.hpp"

#include <fmt/ranges.h>

#include <dlfcn.h>

#include <bit>
#include <cstdlib>
#include <memory>

#include "core/error.hpp"

namespace lockstep {
namespace {

// As in cuda.h, where CUresult is an enumeration and CUdevice an int.
constexpr int kSuccess = 0;
constexpr int kNoDevice = 100;
constexpr int kNotReady = 600;

class Driver {
 public:
  explicit operator bool() const { return library_ != nullptr; }

  /// The arguments must have exactly the types that cuda.h gives them.
  template <class... Args>
  int try_call(const char* name, Args... args) const {
    void* const function = dlsym(library_.get(), name);
    if (function == nullptr) throw_error(FailureKind::internal, "libcuda.so.1 has no {}", name);
    return reinterpret_cast<int (*)(Args...)>(function)(args...);
  }

  template <class... Args>
  void call(const char* name, Args... args) const {
    check(try_call(name, args...), name);
  }

  void check(int status, const char* call_name) const {
    if (status == kSuccess) return;
    const char* text = nullptr;
    if (try_call("cuGetErrorName", status, &text) != kSuccess) text = "unknown";
    throw_error(FailureKind::internal, "{} failed with error {} ({})", call_name, status, text);
  }

 private:
  // The driver starts threads, so its code must stay mapped.
  std::unique_ptr<void, int (*)(void*)> library_{dlopen("libcuda.so.1", RTLD_NOW | RTLD_NODELETE), dlclose};
};

std::string text_about(const Driver& driver, const char* call_name, int device) {
  std::array<char, 256> text{};
  driver.call(call_name, text.data(), static_cast<int>(text.size() - 1), device);
  return text.data();
}

std::vector<Gpu> list_gpus(const Driver& driver) {
  const int status = driver.try_call("cuInit", 0U);
  if (status == kNoDevice) return {};
  driver.check(status, "cuInit");
  int count = 0;
  driver.call("cuDeviceGetCount", &count);
  std::vector<int> devices(count);
  for (int i = 0; i < count; ++i) driver.call("cuDeviceGet", &devices[i], i);
  std::vector<Gpu> gpus;
  for (const int device : devices) {
    Gpu gpu{text_about(driver, "cuDeviceGetName", device), text_about(driver, "cuDeviceGetPCIBusId", device)};
    std::array<unsigned char, 16> uuid{};
    driver.call("cuDeviceGetUuid_v2", uuid.data(), device);  // The first version gives a MIG instance its GPU's.
    gpu.uuid = fmt::format("{:02x}", fmt::join(uuid, ""));
    for (int peer = 0; peer < count; ++peer) {
      int can_access = 1;
      if (devices[peer] != device) driver.call("cuDeviceCanAccessPeer", &can_access, device, devices[peer]);
      if (can_access == 0) gpu.unreachable_peers.push_back(peer);
    }
    gpus.push_back(std::move(gpu));
  }
  return gpus;
}

}  // namespace

void visit_on_gpu(int gpu, std::span<float> values, const GpuVisit& visit) {
  const Driver driver;
  if (!driver) throw_error(FailureKind::internal, "cannot load libcuda.so.1");
  int device = 0;
  void* context = nullptr;
  unsigned long long address = 0;  // A CUdeviceptr.
  driver.call("cuInit", 0U);
  driver.call("cuDeviceGet", &device, gpu);
  driver.call("cuDevicePrimaryCtxRetain", &context, device);
  driver.call("cuCtxSetCurrent", context);
  driver.call("cuMemAlloc_v2", &address, values.size_bytes());
  driver.call("cuMemcpyHtoD_v2", address, static_cast<const void*>(values.data()), values.size_bytes());
  visit({std::bit_cast<float*>(address), values.size()}, [&] {
    const int status = driver.try_call("cuStreamQuery", static_cast<void*>(nullptr));
    if (status != kNotReady) driver.check(status, "cuStreamQuery");
    return status == kSuccess;
  });
  driver.call("cuMemcpyDtoH_v2", static_cast<void*>(values.data()), address, values.size_bytes());
}

GpuView look_at_gpus() {
  GpuView view;
  if (const char* const list = std::getenv("CUDA_VISIBLE_DEVICES")) {
    view.visibility = fmt::format("CUDA_VISIBLE_DEVICES={}", list);
  }
  const Driver driver;
  if (!driver) return view;
  try {
    driver.call("cuDriverGetVersion", &view.driver_version);
    view.gpus = list_gpus(driver);
  } catch (const Error& error) {
    view.error = error.what();
  }
  return view;
}

}  // namespace lockstep
