#pragma once

#include <gtest/gtest.h>

#include "backend/cuda/cuda_backend.hpp"

namespace lockstep {

inline void spin_until_finished(Request request) {
  while (!request.finished()) {
  }
}

/// Null, with the test skipped, if there is none.
inline std::unique_ptr<Backend> open_first_gpu(CudaSettings settings = {}) {
  const GpuOffer gpu = find_gpu(0);
  settings.wait = spin_until_finished;
  if (gpu.problem.empty()) return make_cuda_backend(gpu, settings);
  // A skip while a fixture is being made keeps the test's body from running.
  [&] { GTEST_SKIP() << "needs a GPU: " << gpu.problem; }();
  return nullptr;
}

}  // namespace lockstep
