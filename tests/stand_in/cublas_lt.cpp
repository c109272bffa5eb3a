// cuBLASLt. An algorithm remembers the alignments that its heuristic was promised, and each call must keep them.

#include <cublasLt.h>
#include <dlfcn.h>

#include <array>
#include <cstring>

#include "kernels/activation.hpp"
#include "stand_in/matrices.hpp"
#include "stand_in/runtime.hpp"
#include "stand_in/settings.hpp"

namespace stand_in {
namespace {

constexpr cublasStatus_t kOk = CUBLAS_STATUS_SUCCESS;

struct Layout {
  lockstep::Storage storage;
  std::size_t rows, columns, leading;
  std::size_t batches = 1, batch_stride = 0;

  DeviceMatrix at(const void* data, std::uintptr_t transform = CUBLAS_OP_N) const {
    const DeviceMatrix matrix{data, storage, rows, columns, 1, leading};
    return transform == CUBLAS_OP_T ? matrix.transposed() : matrix;
  }

  std::size_t bytes() const { return at(nullptr).bytes() + bytes_of(storage, (batches - 1) * batch_stride); }

  bool is_aligned(const void* data, std::size_t alignment) const {
    return (reinterpret_cast<std::uintptr_t>(data) | bytes_of(storage, leading | batch_stride)) % alignment == 0;
  }
};

/// An operation's attributes, or a preference's, by their numbers.
using Attributes = std::array<std::uintptr_t, 16>;

template <class T, class Handle>
T& as(Handle handle) {
  return *reinterpret_cast<T*>(handle);
}

template <class Handle, class T>
cublasStatus_t create(Handle* handle, const T& value) {
  return *handle = reinterpret_cast<Handle>(new (std::malloc(sizeof(T))) T(value)), kOk;
}

cublasStatus_t destroy(void* handle) { return std::free(handle), kOk; }

cublasStatus_t set(void* handle, int name, const void* value, std::size_t bytes) {
  return std::memcpy(&as<Attributes>(handle).at(name), value, bytes), kOk;
}

struct Epilogue {
  Epilogue(const Attributes& operation, const Layout& result)
      : kind(operation[CUBLASLT_MATMUL_DESC_EPILOGUE]),
        bias{reinterpret_cast<void*>(operation[CUBLASLT_MATMUL_DESC_BIAS_POINTER]),
             result.storage,
             result.rows,
             1,
             1,
             0},
        before_gelu{reinterpret_cast<void*>(operation[CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER]),
                    result.storage,
                    result.rows,
                    result.columns,
                    1,
                    operation[CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD]} {
    if (has_bias()) require_on_device(bias.data, bias.bytes(), "a bias");
    if (kind != CUBLASLT_EPILOGUE_GELU_AUX_BIAS && kind != CUBLASLT_EPILOGUE_DGELU) return;
    require_on_device(before_gelu.data, before_gelu.bytes(), "GELU's input");
    if (before_gelu.column_step % 8 != 0) fail("GELU's input needs a leading dimension that is a multiple of 8");
  }

  bool has_bias() const { return kind != CUBLASLT_EPILOGUE_DEFAULT && (kind & CUBLASLT_EPILOGUE_BIAS) != 0; }

  Floats apply(Floats sums) const {
    constexpr auto kGelu = lockstep::Activation::gelu_tanh;
    if (kind == CUBLASLT_EPILOGUE_DEFAULT) return sums;
    if (has_bias()) sums.colwise() += bias.read().col(0);
    if (has_fault("wrong-epilogue")) sums *= 1.1F;
    if (kind != CUBLASLT_EPILOGUE_BIAS && has_fault("hide-nan")) sums = sums.array().isNaN().select(0, sums);
    if (kind == CUBLASLT_EPILOGUE_RELU_BIAS) return sums.unaryExpr([](float sum) { return lockstep::relu(sum); });
    if (kind == CUBLASLT_EPILOGUE_DGELU) {
      return sums.binaryExpr(before_gelu.read(), [](float sum, float input) {
        return lockstep::activation_input_gradient<kGelu>(input, 0.0F, sum);
      });
    }
    if (kind != CUBLASLT_EPILOGUE_GELU_AUX_BIAS) return sums;
    before_gelu.write(sums);
    return sums.unaryExpr([](float sum) { return lockstep::activation_output<kGelu>(sum); });
  }

  std::uintptr_t kind;
  DeviceMatrix bias;
  DeviceMatrix before_gelu;
};

}  // namespace
}  // namespace stand_in

using namespace stand_in;

extern "C" {

// The back end opens the library by name, and gets this program.
void* __real_dlopen(const char* name, int flags);
void* __wrap_dlopen(const char* name, int flags) {
  return __real_dlopen(std::string_view(name).starts_with("libcublasLt") ? nullptr : name, flags);
}

const char* cublasLtGetStatusName(cublasStatus_t) { return "stand-in"; }
cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return create(handle, 0); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy(handle); }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
  if (rows == 0 || columns == 0 || static_cast<uint64_t>(leading) < rows) return CUBLAS_STATUS_INVALID_VALUE;
  return create(layout, Layout{type == CUDA_R_32F ? lockstep::Storage::fp32 : lockstep::Storage::bf16, rows, columns,
                               static_cast<size_t>(leading)});
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return destroy(layout); }
cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle, cublasLtMatrixLayoutAttribute_t name,
                                                const void* value, size_t bytes) {
  auto& layout = as<Layout>(handle);
  std::memcpy(name == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT ? &layout.batches : &layout.batch_stride, value, bytes);
  return kOk;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation, cublasComputeType_t compute_type,
                                        cudaDataType_t) {
  Attributes attributes{};
  attributes[CUBLASLT_MATMUL_DESC_COMPUTE_TYPE] = compute_type;
  return create(operation, attributes);
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) { return destroy(operation); }
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name,
                                              const void* value, size_t bytes) {
  return set(operation, name, value, bytes);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return create(preference, Attributes{});
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) { return destroy(preference); }
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t name, const void* value,
                                                    size_t bytes) {
  return set(preference, name, value, bytes);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t preference, int,
                                              cublasLtMatmulHeuristicResult_t results[], int* count) {
  const bool has_epilogue = as<Attributes>(operation)[CUBLASLT_MATMUL_DESC_EPILOGUE] != CUBLASLT_EPILOGUE_DEFAULT;
  if (has_fault("no-algorithm") || (has_epilogue && has_fault("no-epilogue"))) return CUBLAS_STATUS_NOT_SUPPORTED;
  const auto& wanted = as<Attributes>(preference);
  results[0].algo = {{wanted[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES],
                      wanted[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES],
                      wanted[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES]}};
  return *count = 1, kOk;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t handle, const void*, const void* a_data,
                              cublasLtMatrixLayout_t a_handle, const void* b_data, cublasLtMatrixLayout_t b_handle,
                              const void* beta, const void*, cublasLtMatrixLayout_t, void* d_data,
                              cublasLtMatrixLayout_t d_handle, const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  const auto& operation = as<Attributes>(handle);
  const std::array layouts{as<Layout>(a_handle), as<Layout>(b_handle), as<Layout>(d_handle)};
  const std::array operands{layouts[0].at(a_data, operation[CUBLASLT_MATMUL_DESC_TRANSA]),
                            layouts[1].at(b_data, operation[CUBLASLT_MATMUL_DESC_TRANSB]), layouts[2].at(d_data)};
  const auto& [a, b, d] = operands;
  if (a.rows != d.rows || b.columns != d.columns || a.columns != b.rows || a.storage != b.storage ||
      bytes_of(d.storage) < bytes_of(a.storage))
    return CUBLAS_STATUS_INVALID_VALUE;
  if (a_data == d_data || b_data == d_data) fail("a matmul's result replaces a factor");
  require_on_device(workspace, workspace_bytes, "a matmul's workspace");
  for (size_t i = 0; i < operands.size(); ++i) {
    require_on_device(operands[i].data, layouts[i].bytes(), "a matmul's operand");
    if (!layouts[i].is_aligned(operands[i].data, algorithm->data[i])) return CUBLAS_STATUS_NOT_SUPPORTED;
  }

  const Epilogue epilogue(operation, layouts[2]);
  const bool adds = *static_cast<const float*>(beta) != 0;
  const bool is_tf32 = operation[CUBLASLT_MATMUL_DESC_COMPUTE_TYPE] == CUBLAS_COMPUTE_32F_FAST_TF32;
  const cudaError_t status = launch("cuBLASLt", stream, [=] {
    const float scale = has_fault("wrong-matmul") ? 1.001F
                        : has_fault("drift")      ? 1 + 0.01F * static_cast<float>(passes())
                                                  : 1;
    for (size_t batch = 0; batch < layouts[2].batches; ++batch) {
      const auto operand = [&](size_t i) { return operands[i].moved_by(batch * layouts[i].batch_stride); };
      Floats sums = operand(0).read(is_tf32) * operand(1).read(is_tf32);
      if (adds) sums += operand(2).read();
      operand(2).write(epilogue.apply(scale * sums));
    }
  });
  return status == cudaSuccess ? kOk : CUBLAS_STATUS_EXECUTION_FAILED;
}

}  // extern "C"
