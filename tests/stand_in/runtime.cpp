// The CUDA runtime. Its streams run only when an event is queried, and the stand-in for NCCL can use them.

#include "stand_in/runtime.hpp"

#include <cxxabi.h>

#include <cstring>
#include <deque>
#include <fstream>
#include <list>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <thread>
#include <utility>

#include "stand_in/memory.hpp"
#include "stand_in/settings.hpp"
#include "stand_in/threads.hpp"
#include "support/host_stream.hpp"

namespace stand_in {
namespace {

using Task = lockstep::HostStream::Task;
using Graph = std::vector<Task>;

int updates = 0;  ///< That have run. The first is the known step's.
int passes_since = 0;

bool is_dry() { return updates > 0 && number_in("STAND_IN_GPU_DRY", 0) != 0; }

/// Writes STAND_IN_GPU_REPORT when the process ends.
struct Report {
  ~Report() {
    if (const char* const path = std::getenv("STAND_IN_GPU_REPORT")) {
      std::ofstream(path) << nlohmann::json{{"peak_bytes", memory_figures().peak},
                                            {"launches", launches},
                                            {"bytes", bytes},
                                            {"graphs", graphs},
                                            {"graph_launches", graph_launches}};
    }
  }

  std::map<std::string, std::size_t> launches;
  std::map<std::string, std::size_t> bytes;
  std::size_t graphs = 0;
  std::size_t graph_launches = 0;
} report;

struct Stream final : lockstep::HostStream {
  void enqueue(Task task) override { capture ? capture->push_back(std::move(task)) : tasks.push_back(std::move(task)); }

  std::deque<Task> tasks;
  std::size_t done = 0;
  std::optional<Graph> capture;
};
std::list<Stream>& streams = *new std::list<Stream>;

Stream& stream_of(cudaStream_t stream) { return *reinterpret_cast<Stream*>(stream); }

struct Event {
  Stream* stream = nullptr;
  std::size_t place = 0;
  bool is_captured = false;

  bool has_passed() const { return stream == nullptr || stream->done >= place; }
};

Event& event_of(cudaEvent_t event) { return *reinterpret_cast<Event*>(event); }

enum class Capture { none, active, invalidated };
thread_local Capture capture = Capture::none;

/// For a call that may wait for the GPU. While its thread captures, that fails, and spoils the capture.
bool spoils_capture() {
  if (capture != Capture::none) capture = Capture::invalidated;
  return capture != Capture::none;
}

cudaError_t enqueue(cudaStream_t stream, const std::function<void()>& work) {
  if (stream_of(stream).capture && capture == Capture::invalidated) return cudaErrorStreamCaptureInvalidated;
  stream_of(stream).enqueue([work] {
    if (updates > 10 && has_fault("stuck")) return false;
    if (updates == 1 && passes_since > 4 && has_fault("slow"))
      std::this_thread::sleep_for(std::chrono::milliseconds(25));
    return work(), true;
  });
  return cudaSuccess;
}

void run_what_can_run() {
  if (std::ranges::all_of(streams, [](const Stream& stream) { return stream.tasks.empty(); })) return;
  const DeviceAccess access;
  for (bool moved = true; std::exchange(moved, false);) {
    for (Stream& stream : streams) {
      for (; !stream.tasks.empty() && stream.tasks.front()(); moved = true, ++stream.done) stream.tasks.pop_front();
    }
  }
}

/// "AddKernel", without its namespace and template arguments.
std::string name_of(const std::type_info& kernel) {
  const std::unique_ptr<char, void (*)(void*)> demangled(abi::__cxa_demangle(kernel.name(), nullptr, nullptr, nullptr),
                                                         std::free);
  std::string_view name = demangled.get();
  name = name.substr(0, name.find('<'));
  return std::string(name.substr(name.rfind(':') + 1));
}

/// The dry mode still moves small values, such as the known answer of an all-reduce.
bool is_skipped(const void* target) {
  constexpr std::size_t kMaxSmallBytes = 512 << 10;
  const Allocation* const allocation = find_allocation(target, 0);
  return is_dry() && !allocation->is_pinned && allocation->bytes > kMaxSmallBytes;
}

cudaError_t allocate_for(void** data, std::size_t bytes, bool is_pinned) {
  if (spoils_capture()) return cudaErrorStreamCaptureUnsupported;
  *data = allocate(bytes, is_pinned, /*stays_untouched=*/number_in("STAND_IN_GPU_DRY", 0) != 0);
  return *data != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
}

}  // namespace

cudaError_t launch(const std::type_info& kernel, unsigned blocks, unsigned threads,
                   std::span<const std::byte> parameters, void (*run_thread)(const void*), cudaStream_t stream) {
  const Launch own{name_of(kernel), blocks, threads, {parameters.begin(), parameters.end()}, run_thread};
  return enqueue(stream, [own] {
    constexpr unsigned kBlocksOfSmallCopy = 16;
    ++report.launches[own.kernel];
    if (!is_dry() || own.kernel == "TickKernel" || (own.kernel == "CopyKernel" && own.blocks <= kBlocksOfSmallCopy))
      report.bytes[own.kernel] += run_grid(own);
    passes_since += updates > 0 && own.kernel == "CrossEntropyKernel" ? 1 : 0;
    updates += own.kernel == "UpdateKernel" ? 1 : 0;
  });
}

cudaError_t launch(const std::string& name, cudaStream_t stream, const std::function<void()>& work) {
  return enqueue(stream, [=] {
    ++report.launches[name];
    if (!is_dry()) work();
  });
}

int passes() { return passes_since; }

}  // namespace stand_in

using namespace stand_in;

extern "C" {

const char* cudaGetErrorString(cudaError_t) { return "stand-in"; }
cudaError_t cudaDriverGetVersion(int* version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaGetDeviceCount(int* count) {
  return *count = static_cast<int>(number_in("STAND_IN_GPUS", 1)), cudaSuccess;
}
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* device, int index) {
  *device = {.name = "Stand-in", .uuid{{static_cast<char>(index)}}, .major = 9, .pciBusID = 0x3b + index};
  return cudaSuccess;
}
cudaError_t cudaSetDevice(int) { return cudaSuccess; }
cudaError_t cudaSetDeviceFlags(unsigned) { return cudaSuccess; }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = memory_figures().capacity;
  return *free = *total - memory_figures().used, cudaSuccess;
}
cudaError_t cudaMalloc(void** data, size_t bytes) { return allocate_for(data, bytes, /*is_pinned=*/false); }
cudaError_t cudaHostAlloc(void** data, size_t bytes, unsigned) { return allocate_for(data, bytes, /*is_pinned=*/true); }
cudaError_t cudaFree(void* data) {
  if (spoils_capture()) return cudaErrorStreamCaptureUnsupported;
  return run_what_can_run(), release(data), cudaSuccess;
}
cudaError_t cudaFreeHost(void* data) { return cudaFree(data); }

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  require_on_device(to, bytes, "a memset");
  return enqueue(stream, [=] { std::memset(to, value, bytes); });
}
// From or to pageable memory the real one would block, where the watchdog cannot see it.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  const Allocation* const target = find_allocation(to, bytes);
  const Allocation* const source = find_allocation(from, bytes);
  if (target == nullptr || source == nullptr || target->is_pinned != (kind == cudaMemcpyDeviceToHost) ||
      source->is_pinned != (kind == cudaMemcpyHostToDevice))
    return cudaErrorInvalidValue;
  return enqueue(stream, [=] {
    if (!is_skipped(to)) std::memcpy(to, from, bytes);
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  return *stream = reinterpret_cast<cudaStream_t>(&streams.emplace_back()), cudaSuccess;
}
cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  if (stream_of(stream).capture.has_value() != event_of(event).is_captured)
    return spoils_capture(), cudaErrorStreamCaptureIsolation;
  return stream_of(stream).enqueue([awaited = event_of(event)] { return awaited.has_passed(); }), cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  return *event = reinterpret_cast<cudaEvent_t>(new Event), cudaSuccess;
}
cudaError_t cudaEventDestroy(cudaEvent_t event) { return delete &event_of(event), cudaSuccess; }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
  Stream& stream = stream_of(handle);
  return event_of(event) = {&stream, stream.done + stream.tasks.size(), stream.capture.has_value()}, cudaSuccess;
}
cudaError_t cudaEventQuery(cudaEvent_t event) {
  static int queries = 0;
  if (spoils_capture() || event_of(event).is_captured) return cudaErrorCapturedEvent;
  if (!event_of(event).has_passed() && ++queries % 3 == 0) run_what_can_run();
  return event_of(event).has_passed() ? cudaSuccess : cudaErrorNotReady;
}
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return *milliseconds = static_cast<float>(event_of(end).place - event_of(start).place), cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  if (has_fault("no-graphs")) return cudaErrorNotSupported;
  if (capture != Capture::none) return cudaErrorIllegalState;
  stream_of(stream).capture.emplace();
  return capture = Capture::active, cudaSuccess;
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  std::optional<Graph> captured = std::exchange(stream_of(stream).capture, std::nullopt);
  *graph = nullptr;
  if (!captured) return cudaErrorIllegalState;
  if (std::exchange(capture, Capture::none) == Capture::invalidated) return cudaErrorStreamCaptureInvalidated;
  return *graph = reinterpret_cast<cudaGraph_t>(new Graph(std::move(*captured))), cudaSuccess;
}
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long) {
  ++report.graphs;
  return *executable = reinterpret_cast<cudaGraphExec_t>(new Graph(*reinterpret_cast<Graph*>(graph))), cudaSuccess;
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  ++report.graph_launches;
  for (const Task& task : *reinterpret_cast<Graph*>(executable)) stream_of(stream).enqueue(task);
  return cudaSuccess;
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return delete reinterpret_cast<Graph*>(graph), cudaSuccess; }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return delete reinterpret_cast<Graph*>(graph), cudaSuccess; }

}  // extern "C"
