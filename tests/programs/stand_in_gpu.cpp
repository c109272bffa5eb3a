// Stands in for the CUDA runtime, cuBLASLt and the kernels' launcher, so that the CUDA back end runs on a CPU.
// All streams share one queue, which runs only when an event is queried. With STAND_IN_GPU_WRONG, products are off;
// STAND_IN_GPU_FREE is the free memory that it reports.

#include <cublasLt.h>
#include <dlfcn.h>

#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <string_view>
#include <vector>

#include "kernels/launch.hpp"

namespace {

using std::size_t;
constexpr cublasStatus_t kOk = CUBLAS_STATUS_SUCCESS;
std::vector<std::function<void()>> queue;

cudaError_t enqueue(std::function<void()> work) {
  queue.push_back(std::move(work));
  return cudaSuccess;
}

cudaError_t drain() {
  for (const auto& work : queue) work();
  queue.clear();
  return cudaSuccess;
}

struct HostWarp {
  void each(size_t count, const auto& action) const {
    for (unsigned lane = 0; lane < lockstep::kWarpLanes; ++lane) lockstep::for_lane(lane, count, action);
  }
  float fold(size_t count, float value, const auto& combine, const auto& term) const {
    each(count, [&](size_t at) { value = combine(value, term(at)); });
    return value;
  }
};

struct Layout {
  cudaDataType type;
  size_t rows, columns, leading;

  float read(const void* data, bool transposed, size_t row, size_t column) const {
    const size_t at = transposed ? row * leading + column : column * leading + row;
    if (type == CUDA_R_32F) return static_cast<const float*>(data)[at];
    return std::bit_cast<float>(std::uint32_t{static_cast<const std::uint16_t*>(data)[at]} << 16);
  }
};
using Operation = std::array<std::uintptr_t, CUBLASLT_MATMUL_DESC_BIAS_POINTER + 1>;

template <class Handle, class T>
cublasStatus_t create(Handle* handle, const T& value) {
  *handle = reinterpret_cast<Handle>(new (std::malloc(sizeof(T))) T(value));
  return kOk;
}

cublasStatus_t destroy(void* handle) {
  std::free(handle);
  return kOk;
}

}  // namespace

cudaError_t lockstep::launch_kernel(const AnyKernel& any, size_t items, cudaStream_t) {
  const auto run = [items]<class Kernel>(const Kernel& kernel) {
    const unsigned blocks = block_count(items, Kernel::kLanes);
    for (unsigned thread = 0; thread < blocks * kBlockThreads; thread += Kernel::kLanes) {
      run_thread(kernel, items, {blocks, thread / kBlockThreads, thread % kBlockThreads}, HostWarp{});
    }
  };
  return enqueue([=] { std::visit(run, any); });
}

extern "C" {

void* __real_dlopen(const char* name, int flags);
void* __wrap_dlopen(const char* name, int flags) {
  return __real_dlopen(std::string_view(name).starts_with("libcublasLt") ? nullptr : name, flags);
}

const char* cudaGetErrorString(cudaError_t) { return "stand-in"; }
cudaError_t cudaDriverGetVersion(int* version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaGetDeviceCount(int* count) { return *count = 1, cudaSuccess; }
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* device, int) { return device->major = 9, cudaSuccess; }
cudaError_t cudaSetDevice(int) { return cudaSuccess; }
cudaError_t cudaSetDeviceFlags(unsigned) { return cudaSuccess; }
cudaError_t cudaMemGetInfo(size_t* free, size_t*) {
  const char* const given = std::getenv("STAND_IN_GPU_FREE");
  *free = given != nullptr ? std::atol(given) : 1L << 30;
  return cudaSuccess;
}
cudaError_t cudaMalloc(void** data, size_t bytes) {
  if (posix_memalign(data, 256, bytes) != 0) return cudaErrorMemoryAllocation;
  std::memset(*data, 0xff, bytes);
  return cudaSuccess;
}
cudaError_t cudaFree(void* data) { return drain(), std::free(data), cudaSuccess; }
cudaError_t cudaHostAlloc(void** data, size_t bytes, unsigned) { return cudaMalloc(data, bytes); }
cudaError_t cudaFreeHost(void* data) { return cudaFree(data); }
cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t) {
  return enqueue([=] { std::memset(to, value, bytes); });
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t) {
  return enqueue([=] { std::memcpy(to, from, bytes); });
}
cudaError_t cudaStreamCreateWithFlags(cudaStream_t*, unsigned) { return cudaSuccess; }
cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) { return cudaSuccess; }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t*, unsigned) { return cudaSuccess; }
cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaEventQuery(cudaEvent_t) {
  static int queries = 0;
  return ++queries % 3 == 0 ? drain() : cudaErrorNotReady;
}

const char* cublasLtGetStatusName(cublasStatus_t) { return "stand-in"; }
cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return create(handle, 0); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy(handle); }
cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
  return create(layout, Layout{type, rows, columns, static_cast<size_t>(leading)});
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return destroy(layout); }
cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation, cublasComputeType_t, cudaDataType_t) {
  return create(operation, Operation{});
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) { return destroy(operation); }
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name,
                                              const void* value, size_t bytes) {
  std::memcpy(&reinterpret_cast<Operation*>(operation)->at(name), value, bytes);
  return kOk;
}
cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) { return create(preference, 0); }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) { return destroy(preference); }
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t, cublasLtMatmulPreferenceAttributes_t,
                                                    const void*, size_t) {
  return kOk;
}
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t, int, cublasLtMatmulHeuristicResult_t[],
                                              int* count) {
  return *count = 1, kOk;
}
cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void*, const void* a_data,
                              cublasLtMatrixLayout_t a_layout, const void* b_data, cublasLtMatrixLayout_t b_layout,
                              const void*, const void*, cublasLtMatrixLayout_t, void* d_data,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t*, void*, size_t,
                              cudaStream_t) {
  const Operation& op = *reinterpret_cast<Operation*>(operation);
  const Layout a = *reinterpret_cast<Layout*>(a_layout);
  const Layout b = *reinterpret_cast<Layout*>(b_layout);
  const Layout d = *reinterpret_cast<Layout*>(d_layout);
  const bool flip_a = op[CUBLASLT_MATMUL_DESC_TRANSA] == CUBLAS_OP_T;
  const bool flip_b = op[CUBLASLT_MATMUL_DESC_TRANSB] == CUBLAS_OP_T;
  const size_t depth = flip_a ? a.rows : a.columns;
  if ((flip_a ? a.columns : a.rows) != d.rows || (flip_b ? b.rows : b.columns) != d.columns ||
      (flip_b ? b.columns : b.rows) != depth) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const bool has_bias = op[CUBLASLT_MATMUL_DESC_EPILOGUE] == CUBLASLT_EPILOGUE_BIAS;
  const auto* const bias = reinterpret_cast<const float*>(op[CUBLASLT_MATMUL_DESC_BIAS_POINTER]);
  const double scale = std::getenv("STAND_IN_GPU_WRONG") != nullptr ? 1.001 : 1;
  enqueue([=] {
    for (size_t column = 0; column < d.columns; ++column) {
      for (size_t row = 0; row < d.rows; ++row) {
        double sum = has_bias ? bias[row] : 0;
        for (size_t k = 0; k < depth; ++k) sum += a.read(a_data, flip_a, row, k) * b.read(b_data, flip_b, k, column);
        static_cast<float*>(d_data)[column * d.leading + row] = static_cast<float>(scale * sum);
      }
    }
  });
  return kOk;
}

}  // extern "C"
