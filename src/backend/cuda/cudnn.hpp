#pragma once

#include <cuda_runtime_api.h>
#include <memory>
#include <variant>

#include "backend/cuda/library_plan.hpp"
#include "backend/ops/sequence.hpp"
#include "backend/tensor.hpp"

namespace lockstep {

/// Its operands are the input, the filters and the output, or their gradients, and the workspace. Channels come last in
/// all three.
struct CudnnConvolution {
  enum class Result { output, input_gradient, filter_gradient };

  Result result;
  Storage storage;
  std::size_t samples;
  Shape input;
  Window window;
  Shape output;

  auto operator<=>(const CudnnConvolution&) const = default;
};

/// Attention in bf16. Its operands are the queries, keys, values, output and logsumexps [samples x heads x length];
/// then for gradients those of the output, queries, keys and values; and last the workspace.
struct CudnnAttention {
  bool gradients;
  std::size_t samples;
  std::size_t length;
  op::Heads heads;
  std::size_t query_stride;
  std::size_t key_stride;
  bool is_causal = true;

  auto operator<=>(const CudnnAttention&) const = default;
};

using CudnnProblem = std::variant<CudnnConvolution, CudnnAttention>;

/// For a `LibraryPlan`.
std::string kind_of(const CudnnProblem& problem);
std::string shape_of(const CudnnProblem& problem);

/// The most that its plan may ask for. The memory plan counts on this, since building a plan to find out takes seconds.
std::size_t max_workspace_bytes(const CudnnProblem& problem);

class Cudnn {
 public:
  virtual ~Cudnn() = default;

  /// It takes the first deterministic engine that the heuristics offer, and never times one, so results repeat.
  virtual const LibraryPlan& plan(const CudnnProblem& problem) = 0;
};

/// Loads the library, or throws an error that says why it cannot.
std::unique_ptr<Cudnn> open_cudnn(cudaStream_t stream, bool allows_tf32);

/// All that can be checked without a GPU. Returns why cuDNN has no engine for the problem within that workspace, or
/// nothing. `device` describes a GPU of that compute capability in cuDNN's JSON. It throws as `open_cudnn` does.
std::string ask_cudnn(const CudnnProblem& problem, std::size_t workspace_bytes, int capability,
                      std::string_view device);

}  // namespace lockstep
