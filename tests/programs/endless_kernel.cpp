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
  const Buffer link = backend.allocate(sizeof(std::uint32_t));
  backend.upload(link.as<std::byte>(), [](std::span<std::byte> bytes) {
    const std::uint32_t to_the_first_token = 1;
    std::memcpy(bytes.data(), &to_the_first_token, sizeof to_the_first_token);
  });
  float* const value = values.floats().data();
  std::uint32_t* const head_and_next = link.as<std::uint32_t>().data();
  const EmbeddingGradientKernel kernel{{}, {{}, 0, 1, head_and_next, head_and_next}, {value}, 1, {value}};
  check_cuda(launch_kernel(kernel, 1, static_cast<cudaStream_t>(backend.streams()->compute().native())),
             "launching it");
  backend.run(op::Sum{{}, value});
  engine.wait(backend.fence());
  return {};
}

}  // namespace
}  // namespace lockstep

int main() { return lockstep::run_job({.timeout_seconds = 3, .json = true}, lockstep::run_endless_kernel); }
