#pragma once

// This folder stands in for a GPU and NVIDIA's libraries, so that the CUDA back end and its real kernels run on a CPU.
// It ends the process when one of CUDA's rules is broken. These variables set it up:
//
//   STAND_IN_GPU_MEMORY   the bytes of each GPU (4 GiB)
//   STAND_IN_GPUS         how many the host has (1)
//   STAND_IN_GPU_DRY      after the step with a known answer, skip all maths and touch no large allocation
//   STAND_IN_GPU_REPORT   a file for the peak of the memory, and for the launches and bytes of each kernel, as JSON
//   STAND_IN_GPU_FAULT    one of these:
//     wrong-matmul   all matmuls are off                 wrong-epilogue  only those with an epilogue are
//     no-algorithm   there is no algorithm for a matmul  no-epilogue     there is none for an epilogue
//     no-cudnn       cuDNN cannot be loaded              wrong-cudnn     its results are off
//     no-graphs      streams cannot be captured          hide-nan        an activation's epilogue turns NaN into 0
//     slow           each command of a run's first step takes 25 ms
//     drift          from the first update on, each pass scales its matmuls a little more
//     stuck          the tenth update never ends

#include <fmt/format.h>

#include <cstdlib>
#include <string_view>

namespace stand_in {

inline std::size_t number_in(const char* variable, std::size_t otherwise) {
  const char* const text = std::getenv(variable);
  return text == nullptr ? otherwise : std::strtoull(text, nullptr, 10);
}

inline bool has_fault(std::string_view name) {
  const char* const fault = std::getenv("STAND_IN_GPU_FAULT");
  return fault != nullptr && fault == name;
}

template <class... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  fmt::print(stderr, "stand-in GPU: broken rule: {}\n", fmt::format(format, std::forward<Arguments>(arguments)...));
  std::abort();
}

}  // namespace stand_in
