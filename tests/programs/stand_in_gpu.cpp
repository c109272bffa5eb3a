// Stands in for the CUDA runtime, cuBLASLt and the kernels' launcher, so that the CUDA back end runs on a CPU.
// Its streams run only when an event is queried, and the stand-in for NCCL can use them.
// It has no cuDNN, and refuses CUDA graphs.
//
// STAND_IN_GPU_FREE is the free memory that it reports, and STAND_IN_GPU_FAULT one of these:
//   wrong-matmul     all matmuls are off            wrong-epilogue   only those with an epilogue are
//   no-epilogue      there is no algorithm for one  hide-nan         an activation's epilogue turns NaN into 0
//   slow             each command of a run's first step takes 25 ms
//   drift            from the first update on, each pass scales its matmuls a little more
//   stuck            the tenth update never ends

#include <cublasLt.h>
#include <dlfcn.h>

#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <list>
#include <string_view>
#include <thread>
#include <utility>

#include "kernels/launch.hpp"
#include "support/host_stream.hpp"

namespace {

using std::size_t;
constexpr cublasStatus_t kOk = CUBLAS_STATUS_SUCCESS;

bool has_fault(std::string_view name) {
  const char* const fault = std::getenv("STAND_IN_GPU_FAULT");
  return fault != nullptr && fault == name;
}

int gates = 0;   ///< That have run. The first is the known step's.
int passes = 0;  ///< Since then. The first four are the warm-up.

struct Stream final : lockstep::HostStream {
  void enqueue(Task task) override { tasks.push_back(std::move(task)); }

  std::deque<Task> tasks;
  size_t done = 0;
};
std::list<Stream>& streams = *new std::list<Stream>;

Stream& stream_of(cudaStream_t stream) { return *reinterpret_cast<Stream*>(stream); }

struct Event {
  Stream* stream = nullptr;
  size_t place = 0;

  bool has_passed() const { return stream->done >= place; }
};

Event& event_of(cudaEvent_t event) { return *reinterpret_cast<Event*>(event); }

cudaError_t enqueue(cudaStream_t stream, const std::function<void()>& work) {
  stream_of(stream).enqueue([work] {
    if (gates > 10 && has_fault("stuck")) return false;
    if (gates == 1 && passes > 4 && has_fault("slow")) std::this_thread::sleep_for(std::chrono::milliseconds(25));
    return work(), true;
  });
  return cudaSuccess;
}

void run_what_can_run() {
  for (bool moved = true; std::exchange(moved, false);) {
    for (Stream& stream : streams) {
      for (; !stream.tasks.empty() && stream.tasks.front()(); moved = true, ++stream.done) stream.tasks.pop_front();
    }
  }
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
  lockstep::Storage storage;
  size_t rows, columns, leading;
  size_t batches = 1, batch_stride = 0;

  size_t at(size_t batch, bool transposed, size_t row, size_t column) const {
    return batch * batch_stride + (transposed ? row * leading + column : column * leading + row);
  }
};
using Operation = std::array<std::uintptr_t, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD + 1>;

void run_epilogue(const Operation& op, lockstep::Out d, size_t at, size_t row, size_t column, float sum) {
  const std::uintptr_t epilogue = op[CUBLASLT_MATMUL_DESC_EPILOGUE];
  if (epilogue == CUBLASLT_EPILOGUE_DEFAULT) return d.set(at, sum);
  sum += lockstep::In{reinterpret_cast<void*>(op[CUBLASLT_MATMUL_DESC_BIAS_POINTER]), d.storage}[row];
  if (has_fault("wrong-epilogue")) sum *= 1.1F;
  if (epilogue != CUBLASLT_EPILOGUE_BIAS && std::isnan(sum) && has_fault("hide-nan")) sum = 0;
  if (epilogue == CUBLASLT_EPILOGUE_RELU_BIAS) sum = lockstep::relu(sum);
  if (epilogue == CUBLASLT_EPILOGUE_GELU_AUX_BIAS) {
    const lockstep::Out aux{reinterpret_cast<void*>(op[CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER]), d.storage};
    aux.set(column * op[CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD] + row, sum);
    sum = lockstep::activation_output<lockstep::Activation::gelu_tanh>(sum);
  }
  d.set(at, sum);
}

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

cudaError_t lockstep::launch_kernel(const AnyKernel& any, size_t items, cudaStream_t stream) {
  const auto run = [items]<class Kernel>(const Kernel& kernel) {
    const unsigned blocks = block_count(items, Kernel::kLanes);
    for (unsigned thread = 0; thread < blocks * kBlockThreads; thread += Kernel::kLanes) {
      run_thread(kernel, items, {blocks, thread / kBlockThreads, thread % kBlockThreads}, HostWarp{});
    }
  };
  return enqueue(stream, [=] {
    gates += std::holds_alternative<ScalingKernel>(any) ? 1 : 0;
    passes += gates > 0 && std::holds_alternative<CrossEntropyKernel>(any) ? 1 : 0;
    std::visit(run, any);
  });
}

extern "C" {

void* __real_dlopen(const char* name, int flags);
void* __wrap_dlopen(const char* name, int flags) {
  if (std::strstr(name, "libcudnn") != nullptr) return __real_dlopen("libcudnn-of-the-stand-in.so", flags);
  return __real_dlopen(std::string_view(name).starts_with("libcublasLt") ? nullptr : name, flags);
}

const char* cudaGetErrorString(cudaError_t) { return "stand-in"; }
cudaError_t cudaDriverGetVersion(int* version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaGetDeviceCount(int* count) { return *count = 1, cudaSuccess; }
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* device, int) {
  return device->major = 9, device->pciBusID = 0x3b, cudaSuccess;
}
cudaError_t cudaSetDevice(int) { return cudaSuccess; }
cudaError_t cudaSetDeviceFlags(unsigned) { return cudaSuccess; }
cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = 1L << 32;
  const char* const given = std::getenv("STAND_IN_GPU_FREE");
  *free = given != nullptr ? std::atol(given) : *total;
  return cudaSuccess;
}
cudaError_t cudaMalloc(void** data, size_t bytes) {
  if (posix_memalign(data, 256, bytes) != 0) return cudaErrorMemoryAllocation;
  std::memset(*data, 0xff, bytes);
  return cudaSuccess;
}
cudaError_t cudaFree(void* data) { return run_what_can_run(), std::free(data), cudaSuccess; }
cudaError_t cudaHostAlloc(void** data, size_t bytes, unsigned) { return cudaMalloc(data, bytes); }
cudaError_t cudaFreeHost(void* data) { return cudaFree(data); }
cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return enqueue(stream, [=] { std::memset(to, value, bytes); });
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
  return enqueue(stream, [=] { std::memcpy(to, from, bytes); });
}
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  return *stream = reinterpret_cast<cudaStream_t>(&streams.emplace_back()), cudaSuccess;
}
cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  return stream_of(stream).enqueue([awaited = event_of(event)] { return awaited.has_passed(); }), cudaSuccess;
}
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return create(event, Event{}), cudaSuccess; }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return destroy(event), cudaSuccess; }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
  Stream& stream = stream_of(handle);
  return event_of(event) = {&stream, stream.done + stream.tasks.size()}, cudaSuccess;
}
cudaError_t cudaEventQuery(cudaEvent_t event) {
  static int queries = 0;
  if (!event_of(event).has_passed() && ++queries % 3 == 0) run_what_can_run();
  return event_of(event).has_passed() ? cudaSuccess : cudaErrorNotReady;
}
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return *milliseconds = static_cast<float>(event_of(end).place - event_of(start).place), cudaSuccess;
}
cudaError_t cudaStreamBeginCapture(cudaStream_t, cudaStreamCaptureMode) { return cudaErrorNotSupported; }
cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t*) { return cudaErrorNotSupported; }
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t*, cudaGraph_t, unsigned long long) {
  return cudaErrorNotSupported;
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t, cudaStream_t) { return cudaErrorNotSupported; }
cudaError_t cudaGraphDestroy(cudaGraph_t) { return cudaErrorNotSupported; }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t) { return cudaErrorNotSupported; }

const char* cublasLtGetStatusName(cublasStatus_t) { return "stand-in"; }
cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return create(handle, 0); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy(handle); }
cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
  return create(layout, Layout{type == CUDA_R_32F ? lockstep::Storage::fp32 : lockstep::Storage::bf16, rows, columns,
                               static_cast<size_t>(leading)});
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return destroy(layout); }
cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle, cublasLtMatrixLayoutAttribute_t name,
                                                const void* value, size_t bytes) {
  Layout& layout = *reinterpret_cast<Layout*>(handle);
  std::memcpy(name == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT ? &layout.batches : &layout.batch_stride, value, bytes);
  return kOk;
}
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
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t, int, cublasLtMatmulHeuristicResult_t[],
                                              int* count) {
  const std::uintptr_t epilogue = reinterpret_cast<Operation*>(operation)->at(CUBLASLT_MATMUL_DESC_EPILOGUE);
  if (epilogue != CUBLASLT_EPILOGUE_DEFAULT && has_fault("no-epilogue")) return CUBLAS_STATUS_NOT_SUPPORTED;
  return *count = 1, kOk;
}
cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void*, const void* a_data,
                              cublasLtMatrixLayout_t a_layout, const void* b_data, cublasLtMatrixLayout_t b_layout,
                              const void* beta, const void*, cublasLtMatrixLayout_t, void* d_data,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t*, void*, size_t,
                              cudaStream_t stream) {
  const Operation& op = *reinterpret_cast<Operation*>(operation);
  const Layout a = *reinterpret_cast<Layout*>(a_layout);
  const Layout b = *reinterpret_cast<Layout*>(b_layout);
  const Layout d = *reinterpret_cast<Layout*>(d_layout);
  const bool flip_a = op[CUBLASLT_MATMUL_DESC_TRANSA] == CUBLAS_OP_T;
  const bool flip_b = op[CUBLASLT_MATMUL_DESC_TRANSB] == CUBLAS_OP_T;
  const size_t depth = flip_a ? a.rows : a.columns;
  if ((flip_a ? a.columns : a.rows) != d.rows || (flip_b ? b.rows : b.columns) != d.columns ||
      (flip_b ? b.columns : b.rows) != depth || a.storage != b.storage || bytes_of(d.storage) < bytes_of(a.storage)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const bool adds = *static_cast<const float*>(beta) != 0;
  const double scale = has_fault("wrong-matmul") ? 1.001 : has_fault("drift") ? 1 + 0.01 * passes : 1;
  enqueue(stream, [=] {
    const lockstep::In in_a{a_data, a.storage};
    const lockstep::In in_b{b_data, b.storage};
    for (size_t item = 0; item < d.batches * d.columns; ++item) {
      const size_t batch = item / d.columns;
      const size_t column = item % d.columns;
      for (size_t row = 0; row < d.rows; ++row) {
        const size_t at = d.at(batch, false, row, column);
        double sum = adds ? lockstep::In{d_data, d.storage}[at] : 0;
        for (size_t k = 0; k < depth; ++k)
          sum += in_a[a.at(batch, flip_a, row, k)] * in_b[b.at(batch, flip_b, k, column)];
        run_epilogue(op, {d_data, d.storage}, at, row, column, static_cast<float>(scale * sum));
      }
    }
  });
  return kOk;
}

}  // extern "C"
