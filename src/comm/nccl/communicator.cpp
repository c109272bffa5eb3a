#include "comm/nccl/communicator.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <nccl.h>

#include <bit>
#include <utility>

#include "cluster/echo_error.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::array<ncclDataType_t, kDataTypeNames.size()> kTypes{ncclInt8,    ncclUint8,   ncclInt32,   ncclUint32,
                                                                   ncclInt64,   ncclUint64,  ncclFloat16, ncclFloat32,
                                                                   ncclFloat64, ncclBfloat16};
constexpr std::array<ncclRedOp_t, kReduceOpNames.size()> kOperations{ncclSum, ncclProd, ncclMax, ncclMin, ncclAvg};

class Library {
 public:
  Library() {
    // NCCL starts threads, so it is never closed.
    for (const char* const name : {"libnccl.so.2", LOCKSTEP_NCCL_FOLDER "/libnccl.so.2"}) {
      handle_ = dlopen(name, RTLD_NOW);
      if (handle_ != nullptr) break;
      if (problem.empty()) problem = dlerror();
    }
    if (handle_ == nullptr) return;
    problem.clear();
    find(get_version, "ncclGetVersion");
    find(get_unique_id, "ncclGetUniqueId");
    find(init_rank_config, "ncclCommInitRankConfig");
    find(all_reduce, "ncclAllReduce");
    find(reduce_scatter, "ncclReduceScatter");
    find(all_gather, "ncclAllGather");
    find(broadcast, "ncclBroadcast");
    find(get_async_error, "ncclCommGetAsyncError");
    find(finalize, "ncclCommFinalize");
    find(destroy, "ncclCommDestroy");
    find(abort, "ncclCommAbort");
    find(get_error_string, "ncclGetErrorString");
    find(get_last_error, "ncclGetLastError");
  }

  std::string problem;
  decltype(&ncclGetVersion) get_version = nullptr;
  decltype(&ncclGetUniqueId) get_unique_id = nullptr;
  decltype(&ncclCommInitRankConfig) init_rank_config = nullptr;
  decltype(&ncclAllReduce) all_reduce = nullptr;
  decltype(&ncclReduceScatter) reduce_scatter = nullptr;
  decltype(&ncclAllGather) all_gather = nullptr;
  decltype(&ncclBroadcast) broadcast = nullptr;
  decltype(&ncclCommGetAsyncError) get_async_error = nullptr;
  decltype(&ncclCommFinalize) finalize = nullptr;
  decltype(&ncclCommDestroy) destroy = nullptr;
  decltype(&ncclCommAbort) abort = nullptr;
  decltype(&ncclGetErrorString) get_error_string = nullptr;
  decltype(&ncclGetLastError) get_last_error = nullptr;

 private:
  template <class Function>
  void find(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(handle_, name));
    if (function == nullptr) problem = fmt::format("libnccl.so.2 has no {}; it must be 2.14 or later", name);
  }

  void* handle_ = nullptr;
};

const Library& nccl() {
  static const Library library;
  return library;
}

void check(ncclResult_t status, const char* call) {
  if (status == ncclSuccess || status == ncclInProgress) return;
  const std::string_view detail = trim(nccl().get_last_error(nullptr));
  throw EchoError(FailureKind::internal, fmt::format("{} failed: {}{}{}", call, nccl().get_error_string(status),
                                                     detail.empty() ? "" : ": ", detail));
}

}  // namespace

std::string why_no_nccl() { return nccl().problem; }

std::string nccl_version() {
  int code = 0;
  check(nccl().get_version(&code), "ncclGetVersion");
  return fmt::format("{}.{}.{}", code / 10000, code / 100 % 100, code % 100);
}

NcclId make_nccl_id() {
  ncclUniqueId id{};
  check(nccl().get_unique_id(&id), "ncclGetUniqueId");
  return std::bit_cast<NcclId>(id);
}

void NcclCommunicator::begin_joining(const NcclId& id, int rank, int ranks) {
  const std::lock_guard lock(mutex_);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  last_call_ = "ncclCommInitRankConfig";
  check(nccl().init_rank_config(&handle_, ranks, std::bit_cast<ncclUniqueId>(id), rank, &config), last_call_);
}

void NcclCommunicator::begin_all_reduce(const Reduction& reduction, void* stream) {
  const std::lock_guard lock(mutex_);
  last_call_ = "ncclAllReduce";
  check(nccl().all_reduce(
            reduction.source, reduction.target, reduction.count, kTypes[static_cast<std::size_t>(reduction.type)],
            kOperations[static_cast<std::size_t>(reduction.op)], handle_, static_cast<cudaStream_t>(stream)),
        last_call_);
}

void NcclCommunicator::begin_reduce_scatter(const float* all, std::span<float> own, void* stream) {
  const std::lock_guard lock(mutex_);
  last_call_ = "ncclReduceScatter";
  check(nccl().reduce_scatter(all, own.data(), own.size(), ncclFloat32, ncclSum, handle_,
                              static_cast<cudaStream_t>(stream)),
        last_call_);
}

void NcclCommunicator::begin_all_gather(std::span<const float> own, float* all, void* stream) {
  const std::lock_guard lock(mutex_);
  last_call_ = "ncclAllGather";
  check(nccl().all_gather(own.data(), all, own.size(), ncclFloat32, handle_, static_cast<cudaStream_t>(stream)),
        last_call_);
}

void NcclCommunicator::begin_broadcast(std::span<float> values, int root, void* stream) {
  const std::lock_guard lock(mutex_);
  last_call_ = "ncclBroadcast";
  check(nccl().broadcast(values.data(), values.data(), values.size(), ncclFloat32, root, handle_,
                         static_cast<cudaStream_t>(stream)),
        last_call_);
}

void NcclCommunicator::begin_finalize() {
  const std::lock_guard lock(mutex_);
  last_call_ = "ncclCommFinalize";
  check(nccl().finalize(handle_), last_call_);
}

bool NcclCommunicator::ready() {
  const std::lock_guard lock(mutex_);
  ncclResult_t state = ncclSuccess;
  check(nccl().get_async_error(handle_, &state), "ncclCommGetAsyncError");
  check(state, last_call_);
  return state == ncclSuccess;
}

void NcclCommunicator::destroy() {
  const std::lock_guard lock(mutex_);
  check(nccl().destroy(std::exchange(handle_, nullptr)), "ncclCommDestroy");
}

void NcclCommunicator::abort() {
  mutex_.lock();
  // The process exits next, whatever the status.
  if (handle_ != nullptr) static_cast<void>(nccl().abort(std::exchange(handle_, nullptr)));
}

}  // namespace lockstep
