#include <fmt/format.h>

#include "backend/cuda/cudnn.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kMebibyte = 1 << 20;

// An engine may copy its tensors to pad their channels, and may keep several partial sums of the filters' gradient.
std::size_t workspace_of(const CudnnConvolution& problem) {
  const auto padded = [&](Shape shape) { return problem.samples * shape.pixels() * round_up(shape.channels, 8); };
  const std::size_t filters =
      problem.window.size * problem.window.size * problem.input.channels * problem.output.channels;
  const std::size_t copies = bytes_of(problem.storage, padded(problem.input) + padded(problem.output));
  return std::min(16 * kMebibyte + copies + 4 * filters * sizeof(float), 2048 * kMebibyte);
}

// The deterministic backward pass keeps the gradients of all scores, and up to three of the queries' size in fp32.
std::size_t workspace_of(const CudnnAttention& problem) {
  const std::size_t length = round_up(problem.length, 128);
  const std::size_t queries = problem.samples * problem.heads.count * length;
  const std::size_t for_each_query = bytes_of(Storage::bf16, length) + 3 * (problem.heads.width + 1) * sizeof(float);
  return kMebibyte + (problem.gradients ? queries * for_each_query : 0);
}

}  // namespace

std::string kind_of(const CudnnProblem& problem) {
  if (const auto* const attention = std::get_if<CudnnAttention>(&problem))
    return attention->gradients ? "cuDNN's attention gradients" : "cuDNN's attention";
  constexpr std::array kKinds{"cuDNN's convolution", "cuDNN's input gradient", "cuDNN's filter gradient"};
  return kKinds.at(static_cast<std::size_t>(std::get<CudnnConvolution>(problem).result));
}

std::string shape_of(const CudnnProblem& problem) {
  if (const auto* const own = std::get_if<CudnnAttention>(&problem))
    return fmt::format("{} of {} tokens, {} heads of {}", own->samples, own->length, own->heads.count,
                       own->heads.width);
  const auto& own = std::get<CudnnConvolution>(problem);
  return fmt::format("{} of {} to {}, size {}, stride {}", own.samples, own.input.text(), own.output.text(),
                     own.window.size, own.window.stride);
}

std::size_t max_workspace_bytes(const CudnnProblem& problem) {
  return std::visit([](const auto& own) { return workspace_of(own); }, problem);
}

}  // namespace lockstep
