#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>

#include "backend/cuda/cublas_lt.hpp"
#include "backend/cuda/matmul.hpp"
#include "core/memory.hpp"

namespace lockstep {

/// Runs matmuls through cuBLASLt. It takes the heuristic's first choice and never times one, so results repeat.
class Multiplier {
 public:
  explicit Multiplier(cudaStream_t stream);

  /// No size may be 0. False, with nothing done, if cuBLASLt has no algorithm for it.
  [[nodiscard]] bool run(const LtMatmul& matmul);

 private:
  struct Destroy {
    void operator()(cublasLtHandle_t handle) const;
    void operator()(cublasLtMatrixLayout_t layout) const { cublas_lt().destroy_layout(layout); }
    void operator()(cublasLtMatmulDesc_t operation) const { cublas_lt().destroy_operation(operation); }
    void operator()(cublasLtMatmulPreference_t preference) const { cublas_lt().destroy_preference(preference); }
  };
  template <class Handle>
  using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy>;

  /// All that the choice of an algorithm depends on.
  struct Key {
    ColumnLayout a;
    ColumnLayout b;
    bool bf16;
    std::array<std::uint32_t, 4> alignments;  ///< Of A, B, D and the bias; 0 for no bias.

    auto operator<=>(const Key&) const = default;
  };

  struct Plan {
    Owned<cublasLtMatmulDesc_t> operation;
    Owned<cublasLtMatrixLayout_t> a;
    Owned<cublasLtMatrixLayout_t> b;
    Owned<cublasLtMatrixLayout_t> d;
    std::optional<cublasLtMatmulAlgo_t> algorithm;
  };

  static Owned<cublasLtMatrixLayout_t> describe(const ColumnLayout& layout, bool bf16);
  Plan make_plan(const LtMatmul& matmul) const;
  std::optional<cublasLtMatmulAlgo_t> choose_algorithm(const LtMatmul& matmul, const Plan& plan) const;

  cudaStream_t stream_;
  Buffer workspace_;
  Owned<cublasLtHandle_t> handle_;
  std::map<Key, Plan> plans_;
};

}  // namespace lockstep
