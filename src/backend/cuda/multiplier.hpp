#pragma once

#include <map>
#include <memory>

#include "backend/cuda/command.hpp"
#include "backend/cuda/cublas_lt.hpp"
#include "core/memory.hpp"

namespace lockstep {

/// How a row-major matrix, or a batch of them, lies in memory.
struct LtLayout {
  Storage storage = Storage::fp32;
  std::size_t step = 0;  ///< From row to row.
  std::size_t batch_stride = 0;
  bool transposed = false;  ///< It is stored as the transpose of what the matmul takes.

  auto operator<=>(const LtLayout&) const = default;
};

/// `relu` and `gelu` begin by adding the bias. GELU is the tanh form: `gelu` also writes its input, and `gelu_gradient`
/// reads that.
enum class CublasEpilogue { none, bias, relu, gelu, gelu_gradient };

/// result [rows x columns] = left [rows x depth] * right [depth x columns]. No size is 0.
struct LtShape {
  std::size_t rows, columns, depth;
  LtLayout left, right, result;
  std::size_t batches = 1;
  bool adds = false;
  CublasEpilogue epilogue = CublasEpilogue::none;

  auto operator<=>(const LtShape&) const = default;
};

struct LtOperands {
  const void* left;
  const void* right;
  void* result;
  const void* bias = nullptr;  ///< It and `before_gelu` have the result's storage.
  const void* before_gelu = nullptr;

  LibraryPlan::Operands all() const { return {left, right, result, bias, before_gelu}; }
};

/// Plans matmuls for cuBLASLt. It takes the heuristic's first choice and never times one, so results repeat.
class Multiplier {
 public:
  static constexpr std::uint64_t kWorkspaceBytes = std::uint64_t{32} << 20;  ///< What NVIDIA advises for Hopper.

  Multiplier(cudaStream_t stream, bool allows_tf32);

  /// Of the operands, only the alignments count.
  const LibraryPlan& plan(const LtShape& shape, const LtOperands& operands);

 private:
  class Plan;
  using Alignments = std::array<std::uint32_t, 5>;

  struct DestroyHandle {
    void operator()(cublasLtHandle_t handle) const;
  };

  cudaStream_t stream_;
  bool allows_tf32_;
  Buffer workspace_;
  std::unique_ptr<cublasLtContext, DestroyHandle> handle_;
  std::map<std::pair<LtShape, Alignments>, std::unique_ptr<LibraryPlan>> plans_;
};

}  // namespace lockstep
