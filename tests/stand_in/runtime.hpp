#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <typeinfo>

namespace stand_in {

cudaError_t launch(const std::type_info& kernel, unsigned blocks, unsigned threads,
                   std::span<const std::byte> parameters, void (*run_thread)(const void* parameters),
                   cudaStream_t stream);

/// For a library's kernel. The dry mode counts it, and skips `work`.
cudaError_t launch(const std::string& name, cudaStream_t stream, const std::function<void()>& work);

/// How many forward passes have run since the step with a known answer. The first four are the warm-up.
int passes();

}  // namespace stand_in
