// Runs a kernel that never ends, for the watchdog to name its GPU.

#include "backend/cuda/runtime.hpp"
#include "engine/engine.hpp"
#include "kernels/launch.hpp"

namespace lockstep {
namespace {

Result run_endless_kernel(Job& job) {
  const Engine engine(job, {.device = Device::cuda});
  Backend& backend = engine.backend();
  const Buffer values = backend.allocate(sizeof(float));
  const Buffer link = backend.allocate(sizeof(TokenLink));
  backend.upload(link.as<std::byte>(), [](std::span<std::byte> bytes) {
    const TokenLink to_itself{0, true};
    std::memcpy(bytes.data(), &to_itself, sizeof to_itself);
  });
  float* const value = values.floats().data();
  const EmbeddingGradientKernel kernel{{}, {}, 0, 1, link.as<TokenLink>().data(), {value}, 1, {value}};
  check_cuda(launch_kernel(kernel, 1, static_cast<cudaStream_t>(backend.streams()->compute().native())),
             "launching it");
  backend.run(op::Sum{{}, value});
  engine.wait(backend.fence());
  return {};
}

}  // namespace
}  // namespace lockstep

int main() { return lockstep::run_job({.timeout_seconds = 3, .json = true}, lockstep::run_endless_kernel); }
