// cuBLASLt is column-major, so it sees each of our matrices as its transpose. With A as our right factor and B as our
// left, its D is our result with no copy, and its bias, which has a value for each row of D, is ours.

#include "backend/cuda/multiplier.hpp"

#include <algorithm>
#include <bit>

#include "backend/cuda/runtime.hpp"
#include "core/error.hpp"

namespace lockstep {
namespace {

template <class Handle>
using Descriptor = std::unique_ptr<std::remove_pointer_t<Handle>, DestroyLtDescriptor>;

// The heuristic assumes 256 bytes unless told less, and a tensor in a flat buffer has only a cache line's alignment.
std::uint32_t alignment_of(const void* data) {
  return 1U << std::countr_zero(reinterpret_cast<std::uintptr_t>(data) | 256U);
}

// Each row and each matrix of a batch must be aligned too.
std::uint32_t alignment_of(const void* data, const LtLayout& layout) {
  const std::size_t steps = bytes_of(layout.storage, layout.step | layout.batch_stride);
  return std::min(alignment_of(data), 1U << std::countr_zero(steps | 256U));
}

template <class T>
void set(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name, T value) {
  check_cublas(cublas_lt().set_operation(operation, name, &value, sizeof(T)), "cublasLtMatmulDescSetAttribute");
}

template <class T>
void set(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t name, T value) {
  check_cublas(cublas_lt().set_layout(layout, name, &value, sizeof(T)), "cublasLtMatrixLayoutSetAttribute");
}

template <class T>
void set(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t name, T value) {
  check_cublas(cublas_lt().set_preference(preference, name, &value, sizeof(T)), "cublasLtMatmulPreferenceSetAttribute");
}

Descriptor<cublasLtMatrixLayout_t> describe(const LtLayout& layout, std::size_t rows, std::size_t columns,
                                            std::size_t batches) {
  if (layout.transposed) std::swap(rows, columns);
  cublasLtMatrixLayout_t made = nullptr;
  check_cublas(cublas_lt().create_layout(&made, layout.storage == Storage::bf16 ? CUDA_R_16BF : CUDA_R_32F,
                                         /*rows=*/columns, /*cols=*/rows, static_cast<std::int64_t>(layout.step)),
               "cublasLtMatrixLayoutCreate");
  Descriptor<cublasLtMatrixLayout_t> owner(made);
  if (batches > 1) {
    set(made, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(batches));
    set(made, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, static_cast<std::int64_t>(layout.batch_stride));
  }
  return owner;
}

std::int32_t transform_of(const LtLayout& layout) { return layout.transposed ? CUBLAS_OP_T : CUBLAS_OP_N; }

}  // namespace

class Multiplier::Plan final : public LibraryPlan {
 public:
  Plan(const Multiplier& owner, const LtShape& matmul, const LtOperands& operands)
      : owner_(owner),
        matmul_(matmul),
        a_(describe(matmul.right, matmul.depth, matmul.columns, matmul.batches)),
        b_(describe(matmul.left, matmul.rows, matmul.depth, matmul.batches)),
        d_(describe(matmul.result, matmul.rows, matmul.columns, matmul.batches)) {
    constexpr std::array kKinds{"cuBLASLt's matmul", "cuBLASLt's bias epilogue", "cuBLASLt's ReLU epilogue",
                                "cuBLASLt's GELU epilogue", "cuBLASLt's GELU gradient epilogue"};
    constexpr std::array<std::uint32_t, 5> kEpilogues{CUBLASLT_EPILOGUE_DEFAULT, CUBLASLT_EPILOGUE_BIAS,
                                                      CUBLASLT_EPILOGUE_RELU_BIAS, CUBLASLT_EPILOGUE_GELU_AUX_BIAS,
                                                      CUBLASLT_EPILOGUE_DGELU};
    kind = kKinds[static_cast<std::size_t>(matmul.epilogue)];
    shape = fmt::format("{} x {} x {}", matmul.rows, matmul.columns, matmul.depth);
    const bool uses_tf32 = owner.allows_tf32_ && matmul.left.storage == Storage::fp32;
    cublasLtMatmulDesc_t operation = nullptr;
    check_cublas(cublas_lt().create_operation(&operation, uses_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                                              CUDA_R_32F),
                 "cublasLtMatmulDescCreate");
    operation_.reset(operation);
    set(operation, CUBLASLT_MATMUL_DESC_TRANSA, transform_of(matmul.right));
    set(operation, CUBLASLT_MATMUL_DESC_TRANSB, transform_of(matmul.left));
    set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, kEpilogues[static_cast<std::size_t>(matmul.epilogue)]);
    if (matmul.epilogue == CublasEpilogue::gelu || matmul.epilogue == CublasEpilogue::gelu_gradient) {
      set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, static_cast<std::int64_t>(matmul.result.step));
    }
    point_epilogue_at(operands.bias, operands.before_gelu);  // The heuristic reads their alignment.
    choose_algorithm(operands);
  }

  void run(const Operands& operands) const override {
    point_epilogue_at(operands[3], operands[4]);
    constexpr float kAlpha = 1;
    const float beta = matmul_.adds ? 1 : 0;
    void* const result = const_cast<void*>(operands[2]);
    check_cublas(cublas_lt().multiply(owner_.handle_.get(), operation_.get(), &kAlpha, operands[1], a_.get(),
                                      operands[0], b_.get(), &beta, result, d_.get(), result, d_.get(), &algorithm_,
                                      owner_.workspace_.floats().data(), kWorkspaceBytes, owner_.stream_),
                 "cublasLtMatmul");
  }

 private:
  void point_epilogue_at(const void* bias, const void* before_gelu) const {
    if (bias != nullptr) set(operation_.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    if (before_gelu != nullptr) set(operation_.get(), CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, before_gelu);
  }

  void choose_algorithm(const LtOperands& operands) {
    cublasLtMatmulPreference_t preference = nullptr;
    check_cublas(cublas_lt().create_preference(&preference), "cublasLtMatmulPreferenceCreate");
    const Descriptor<cublasLtMatmulPreference_t> owner(preference);
    set(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceBytes);
    set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(operands.right, matmul_.right));
    set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(operands.left, matmul_.left));
    set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(operands.result, matmul_.result));
    set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(operands.result, matmul_.result));
    // Partial sums stay in fp32, and are added in a fixed order.
    set(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    cublasLtMatmulHeuristicResult_t best{};
    int count = 0;
    const cublasStatus_t status = cublas_lt().find_algorithm(owner_.handle_.get(), operation_.get(), a_.get(), b_.get(),
                                                             d_.get(), d_.get(), preference, 1, &best, &count);
    if (const cublasStatus_t cause = status != CUBLAS_STATUS_SUCCESS ? status : best.state;
        cause != CUBLAS_STATUS_SUCCESS) {
      refusal = fmt::format("it has no algorithm ({})", cublas_lt().status_name(cause));
    } else if (count == 0) {
      refusal = "it has no algorithm";
    }
    algorithm_ = best.algo;
  }

  const Multiplier& owner_;
  LtShape matmul_;
  Descriptor<cublasLtMatrixLayout_t> a_;
  Descriptor<cublasLtMatrixLayout_t> b_;
  Descriptor<cublasLtMatrixLayout_t> d_;
  Descriptor<cublasLtMatmulDesc_t> operation_;
  cublasLtMatmulAlgo_t algorithm_{};
};

void Multiplier::DestroyHandle::operator()(cublasLtHandle_t handle) const {
  if (may_wait_for_gpu()) cublas_lt().destroy(handle);
}

Multiplier::Multiplier(cudaStream_t stream, bool allows_tf32)
    : stream_(stream), allows_tf32_(allows_tf32), workspace_(allocate_device(kWorkspaceBytes)) {
  cublasLtHandle_t handle = nullptr;
  check_cublas(cublas_lt().create(&handle), "cublasLtCreate");
  handle_.reset(handle);
}

const LibraryPlan& Multiplier::plan(const LtShape& shape, const LtOperands& operands) {
  const Alignments alignments{alignment_of(operands.left), alignment_of(operands.right), alignment_of(operands.result),
                              alignment_of(operands.bias), alignment_of(operands.before_gelu)};
  std::unique_ptr<LibraryPlan>& known = plans_[{shape, alignments}];
  if (!known) known = std::make_unique<Plan>(*this, shape, operands);
  return *known;
}

}  // namespace lockstep
