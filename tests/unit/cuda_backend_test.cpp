#include "backend/cuda/cuda_backend.hpp"

#include "support/backend_conformance.hpp"

namespace lockstep {
namespace {

void spin(Request request) {
  while (!request.finished()) {
  }
}

std::unique_ptr<Backend> open_first_gpu() {
  const GpuOffer gpu = find_gpu(0);
  if (gpu.problem.empty()) return make_cuda_backend(gpu, {.wait = spin});
  // A skip while the fixture is being made keeps the test's body from running.
  [&] { GTEST_SKIP() << "needs a GPU: " << gpu.problem; }();
  return nullptr;
}

INSTANTIATE_TEST_SUITE_P(Cuda, BackendConformance, testing::Values(BackendMaker{"Fp32", open_first_gpu}), maker_name);

// The GPU has no layers of image and language models.
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(ImageConformance);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(SequenceConformance);

}  // namespace
}  // namespace lockstep
