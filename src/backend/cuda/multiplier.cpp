#include "backend/cuda/multiplier.hpp"

#include <bit>

#include "backend/cuda/runtime.hpp"

namespace lockstep {
namespace {

constexpr std::uint64_t kWorkspaceBytes = std::uint64_t{32} << 20;  // What NVIDIA advises for Hopper.

// The heuristic assumes 256 bytes unless told less, and a tensor in a flat buffer has only a cache line's alignment.
std::uint32_t alignment_of(const void* data) {
  return data == nullptr ? 0 : 1U << std::countr_zero(reinterpret_cast<std::uintptr_t>(data) | 256U);
}

template <class T>
void set(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name, T value) {
  check_cublas(cublas_lt().set_operation(operation, name, &value, sizeof(T)), "cublasLtMatmulDescSetAttribute");
}

template <class T>
void set(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t name, T value) {
  check_cublas(cublas_lt().set_preference(preference, name, &value, sizeof(T)), "cublasLtMatmulPreferenceSetAttribute");
}

std::int32_t transform_of(const Operand& operand) { return operand.layout.transposed ? CUBLAS_OP_T : CUBLAS_OP_N; }

}  // namespace

void Multiplier::Destroy::operator()(cublasLtHandle_t handle) const {
  if (may_wait_for_gpu()) cublas_lt().destroy(handle);
}

Multiplier::Multiplier(cudaStream_t stream) : stream_(stream), workspace_(allocate_device(kWorkspaceBytes)) {
  cublasLtHandle_t handle = nullptr;
  check_cublas(cublas_lt().create(&handle), "cublasLtCreate");
  handle_.reset(handle);
}

bool Multiplier::run(const LtMatmul& matmul) {
  const Key key{matmul.a.layout,
                matmul.b.layout,
                matmul.bf16,
                {alignment_of(matmul.a.data), alignment_of(matmul.b.data), alignment_of(matmul.d.data),
                 alignment_of(matmul.bias)}};
  auto found = plans_.find(key);
  if (found == plans_.end()) found = plans_.emplace(key, make_plan(matmul)).first;
  const Plan& plan = found->second;
  if (!plan.algorithm) return false;

  if (matmul.bias != nullptr) set(plan.operation.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, matmul.bias);
  constexpr float kAlpha = 1;
  constexpr float kBeta = 0;  // So C, which is D, is not read.
  check_cublas(
      cublas_lt().multiply(handle_.get(), plan.operation.get(), &kAlpha, matmul.a.data, plan.a.get(), matmul.b.data,
                           plan.b.get(), &kBeta, matmul.d.data, plan.d.get(), matmul.d.data, plan.d.get(),
                           &*plan.algorithm, workspace_.floats().data(), kWorkspaceBytes, stream_),
      "cublasLtMatmul");
  return true;
}

Multiplier::Owned<cublasLtMatrixLayout_t> Multiplier::describe(const ColumnLayout& layout, bool bf16) {
  cublasLtMatrixLayout_t made = nullptr;
  check_cublas(cublas_lt().create_layout(&made, bf16 ? CUDA_R_16BF : CUDA_R_32F, layout.rows, layout.columns,
                                         static_cast<std::int64_t>(layout.rows)),
               "cublasLtMatrixLayoutCreate");
  return Owned<cublasLtMatrixLayout_t>(made);
}

Multiplier::Plan Multiplier::make_plan(const LtMatmul& matmul) const {
  cublasLtMatmulDesc_t operation = nullptr;
  // This compute type keeps all of fp32's bits; TF32 has another.
  check_cublas(cublas_lt().create_operation(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F), "cublasLtMatmulDescCreate");
  Plan plan{Owned<cublasLtMatmulDesc_t>(operation), describe(matmul.a.layout, matmul.bf16),
            describe(matmul.b.layout, matmul.bf16), describe(as_stored(matmul.d).layout, false)};
  set(operation, CUBLASLT_MATMUL_DESC_TRANSA, transform_of(matmul.a));
  set(operation, CUBLASLT_MATMUL_DESC_TRANSB, transform_of(matmul.b));
  if (matmul.bias != nullptr) {
    set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, std::uint32_t{CUBLASLT_EPILOGUE_BIAS});
    set(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, matmul.bias);  // The heuristic reads its alignment.
  }
  plan.algorithm = choose_algorithm(matmul, plan);
  return plan;
}

std::optional<cublasLtMatmulAlgo_t> Multiplier::choose_algorithm(const LtMatmul& matmul, const Plan& plan) const {
  cublasLtMatmulPreference_t preference = nullptr;
  check_cublas(cublas_lt().create_preference(&preference), "cublasLtMatmulPreferenceCreate");
  const Owned<cublasLtMatmulPreference_t> owner(preference);
  set(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceBytes);
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(matmul.a.data));
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(matmul.b.data));
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(matmul.d.data));
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(matmul.d.data));

  cublasLtMatmulHeuristicResult_t best{};
  int count = 0;
  const cublasStatus_t status =
      cublas_lt().find_algorithm(handle_.get(), plan.operation.get(), plan.a.get(), plan.b.get(), plan.d.get(),
                                 plan.d.get(), preference, 1, &best, &count);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return std::nullopt;
  check_cublas(status, "cublasLtMatmulAlgoGetHeuristic");
  if (count == 0 || best.state != CUBLAS_STATUS_SUCCESS) return std::nullopt;
  return best.algo;
}

}  // namespace lockstep
