// Stands in for libnccl.so.2, on host memory and `HostStream`s. Ranks meet in a mapped file. It is as unhelpful as NCCL
// may be: every call is still in progress when it returns, a reduction reaches its stream only after some polls, and a
// missing peer is waited for without end. A broken rule ends the process.
//
// STAND_IN_NCCL lists this rank's faults:
//   freeze      SIGSTOP inside the 20th reduction     error        an asynchronous error there, which never finishes
//   stick       no reduction finishes                 stick-p2p    the same, unless NCCL_P2P_DISABLE is set
//   never-join  joining stays in progress             hang-abort   ncclCommAbort never returns
//   late-error  one shows some polls after a call    older        another version
//   log         a line for each call and abort        2.26         the version that hangs
// With STAND_IN_GPU_DRY, a large call moves nothing.

#include <fcntl.h>
#include <nccl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <sstream>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "comm/reduction.hpp"
#include "core/range.hpp"
#include "support/host_stream.hpp"

namespace {

using lockstep::HostStream;

constexpr int kMaxRanks = 8;
constexpr std::size_t kSlotBytes = 1 << 20;
constexpr int kPollsInProgress = 3;
constexpr int kFaultyReduction = 20;

struct Seat {
  std::atomic<std::uint64_t> meetings;
  std::uint64_t signature;  ///< Of the reduction under way.
  std::size_t device;
  alignas(64) std::array<std::byte, kSlotBytes> slot;
};
using Table = std::array<Seat, kMaxRanks>;

std::string setting(const char* name) { return std::getenv(name) != nullptr ? std::getenv(name) : ""; }
bool has_fault(const std::string& name) {
  std::istringstream faults(setting("STAND_IN_NCCL"));
  for (std::string fault; std::getline(faults, fault, ',');) {
    if (fault == name) return true;
  }
  return false;
}

void require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "stand-in NCCL: broken rule: %s\n", rule);
  std::abort();
}

/// Held by every call on a communicator.
struct Inside {
  Inside() { require(++threads == 1, "only one thread may be inside NCCL"); }
  ~Inside() { --threads; }
  static inline std::atomic<int> threads = 0;
};

const char* last_error = "";

}  // namespace

struct ncclComm {
  Table* table = nullptr;
  std::string path;
  int rank = 0;
  int ranks = 0;
  std::atomic<ncclResult_t> state = ncclInProgress;
  std::atomic<bool> aborted = false;
  bool finalized = false;
  int polls_left = 0;
  int polls_to_error = 0;
  std::function<ncclResult_t()> complete;  ///< The rest of the call that is in progress.
  int reductions = 0;
  int unfinished = 0;

  Seat& own() const { return (*table)[rank]; }

  bool all_have_met() const {
    for (int other = 0; other < ranks; ++other) {
      if ((*table)[other].meetings < own().meetings) return false;
    }
    return true;
  }

  ncclResult_t begin(std::function<ncclResult_t()> rest) {
    complete = std::move(rest);
    polls_left = kPollsInProgress;
    return state = ncclInProgress;
  }

  ncclResult_t join() const {
    if (has_fault("never-join") || !all_have_met()) return ncclInProgress;
    unlink(path.c_str());
    for (int other = 0; other < ranks; ++other) {
      if (other == rank || (*table)[other].device != own().device) continue;
      last_error = "Duplicate GPU detected";
      return ncclInvalidUsage;
    }
    return ncclSuccess;
  }
};

namespace {

/// For each piece the ranks fill their slots and meet, then combine all slots and meet again.
///
/// Every call is an all-reduce to it, in which a rank gives and takes only some bytes. The others count as zeros.
struct Kernel {
  ncclComm* comm;
  lockstep::Reduction work;
  lockstep::Range given;
  lockstep::Range taken;
  int number = 0;
  std::size_t done = 0;
  bool filled = false;

  bool operator()() {
    if (comm->aborted) return true;
    if (is_stuck()) return false;
    while (comm->all_have_met()) {
      if (done == work.bytes()) {
        --comm->unfinished;
        return true;
      }
      const std::size_t bytes = std::min(kSlotBytes, work.bytes() - done);
      if (filled) {
        combine_slots(bytes);
        done += bytes;
      } else {
        std::memset(comm->own().slot.data(), 0, bytes);
        if (const lockstep::Range part = overlap(given, {done, done + bytes}); !part.empty()) {
          std::memcpy(&comm->own().slot[part.begin - done], static_cast<const std::byte*>(work.source) + part.begin,
                      part.size());
        }
        comm->own().signature = work.count << 8 | static_cast<int>(work.type) << 4 | static_cast<int>(work.op);
      }
      filled = !filled;
      ++comm->own().meetings;
    }
    return false;
  }

  bool is_stuck() const {
    if (number == kFaultyReduction && has_fault("freeze")) raise(SIGSTOP);
    if (number == kFaultyReduction && has_fault("error")) {
      last_error = "the link went down";
      comm->state = ncclRemoteError;
      return true;
    }
    return has_fault("stick") || (has_fault("stick-p2p") && setting("NCCL_P2P_DISABLE") != "1");
  }

  void combine_slots(std::size_t bytes) const {
    std::vector<std::byte> result(bytes);
    std::byte* const target = result.data();
    const std::size_t count = bytes / size_of(work.type);
    std::memcpy(target, comm->table->front().slot.data(), bytes);
    for (int other = 0; other < comm->ranks; ++other) {
      const Seat& seat = (*comm->table)[other];
      require(seat.signature == comm->own().signature, "all ranks must make the same calls in the same order");
      if (other > 0) combine(work.type, work.op, target, seat.slot.data(), target, count);
    }
    complete_reduction(work.type, work.op, target, count, comm->ranks);
    if (const lockstep::Range part = overlap(taken, {done, done + bytes}); !part.empty()) {
      std::memcpy(static_cast<std::byte*>(work.target) + part.begin, &result[part.begin - done], part.size());
    }
  }
};

ncclResult_t launch(Kernel kernel, const char* verb, cudaStream_t stream) {
  const Inside inside;
  ncclComm* const comm = kernel.comm;
  require(comm != nullptr && !comm->aborted && !comm->finalized, "a communicator that has ended may not be used");
  if (comm->state != ncclSuccess) return comm->state == ncclInProgress ? ncclInvalidArgument : comm->state.load();
  if (has_fault("log")) std::fprintf(stderr, "stand-in NCCL: rank %d %s %zu\n", comm->rank, verb, kernel.work.count);
  if (!setting("STAND_IN_GPU_DRY").empty() && kernel.work.bytes() > kSlotBytes / 2) kernel.work.count = 0;
  ++comm->unfinished;
  kernel.number = ++comm->reductions;
  if (has_fault("late-error")) {
    comm->polls_to_error = 2 * kPollsInProgress;
    return comm->begin([] { return ncclSuccess; });
  }
  return comm->begin([kernel, stream]() mutable {
    if (stream != nullptr) reinterpret_cast<HostStream*>(stream)->enqueue(kernel);
    while (stream == nullptr && !kernel()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return ncclSuccess;
  });
}

/// This rank's bytes of a call that is in place.
lockstep::Range own_bytes(ncclComm_t comm, const void* all, const void* own, size_t floats) {
  require(own == static_cast<const float*>(all) + comm->rank * floats, "in place, a part lies at rank * count");
  return {comm->rank * floats * sizeof(float), (comm->rank + 1) * floats * sizeof(float)};
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  *version = has_fault("older") ? 21903 : has_fault("2.26") ? 22602 : NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) { return result == ncclRemoteError ? "remote error" : "misuse"; }
const char* ncclGetLastError(ncclComm_t /*comm*/) { return last_error; }

// Not in /dev/shm, of which each test host has its own.
ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::snprintf(id->internal, sizeof id->internal, "/tmp/stand-in-nccl-XXXXXX");
  const int file = mkstemp(id->internal);
  return file >= 0 && ftruncate(file, sizeof(Table)) == 0 && close(file) == 0 ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank, ncclConfig_t* config) {
  const Inside inside;
  require(config != nullptr && config->magic == 0xcafebeef, "a config must come from NCCL_CONFIG_INITIALIZER");
  require(config->blocking == 0, "only a non-blocking communicator can be aborted safely");
  require(rank >= 0 && rank < ranks && ranks <= kMaxRanks, "the rank must be in range");
  require(setting("NCCL_RUNTIME_CONNECT") == "0", "the peers would connect at the first collective");
  const int file = open(id.internal, O_RDWR);
  require(file >= 0, "all ranks need the same fresh ID");
  void* const memory = mmap(nullptr, sizeof(Table), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (close(file) != 0 || memory == MAP_FAILED) return ncclSystemError;
  static std::vector<std::unique_ptr<ncclComm>>& all = *new std::vector<std::unique_ptr<ncclComm>>;
  ncclComm* const made = *comm =
      all.emplace_back(new ncclComm{static_cast<Table*>(memory), id.internal, rank, ranks}).get();
  const std::string gpu = setting("STAND_IN_GPU");
  made->own().device = gpu.empty() ? getpid() : std::hash<std::string>()(gpu + " " + setting("NCCL_HOSTID"));
  require(made->own().meetings++ == 0, "each rank joins once");
  if (setting("NCCL_DEBUG") == "INFO") {
    std::printf("host:1:1 [0] NCCL INFO Channel 00/0 : %d[0] -> %d[1] via %s\n", rank, (rank + 1) % ranks,
                setting("NCCL_P2P_DISABLE") == "1" ? "SHM/direct/direct" : "P2P/CUMEM/read");
  }
  return made->begin([made] { return made->join(); });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  const Inside inside;
  require(comm != nullptr && comm->table != nullptr && !comm->aborted, "a communicator that has ended may not be used");
  if (comm->state == ncclInProgress && --comm->polls_left <= 0) {
    const ncclResult_t result = comm->complete();
    if (comm->state == ncclInProgress) comm->state = result;
  }
  if (comm->polls_to_error > 0 && --comm->polls_to_error == 0) {
    last_error = "the link went down";
    comm->state = ncclRemoteError;
  }
  *state = comm->state;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* source, void* target, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  // lockstep numbers types and operations as nccl.h does.
  const lockstep::Reduction work{source, target, count, static_cast<lockstep::DataType>(type),
                                 static_cast<lockstep::ReduceOp>(op)};
  return launch({comm, work, {0, work.bytes()}, {0, work.bytes()}}, "reduces", stream);
}

ncclResult_t ncclReduceScatter(const void* all, void* own, size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, cudaStream_t stream) {
  require(type == ncclFloat32 && op == ncclSum, "the stand-in scatters sums of floats");
  const lockstep::Reduction work{all, const_cast<void*>(all), count * comm->ranks};
  return launch({comm, work, {0, work.bytes()}, own_bytes(comm, all, own, count)}, "scatters", stream);
}

ncclResult_t ncclAllGather(const void* own, void* all, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  require(type == ncclFloat32, "the stand-in gathers floats");
  const lockstep::Reduction work{all, all, count * comm->ranks, lockstep::DataType::uint32};
  return launch({comm, work, own_bytes(comm, all, own, count), {0, work.bytes()}}, "gathers", stream);
}

ncclResult_t ncclBroadcast(const void* source, void* target, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  require(type == ncclFloat32, "the stand-in broadcasts floats");
  const lockstep::Reduction work{source, target, count, lockstep::DataType::uint32};
  return launch({comm, work, {0, comm->rank == root ? work.bytes() : 0}, {0, work.bytes()}}, "broadcasts", stream);
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  const Inside inside;
  require(comm->state == ncclSuccess && comm->unfinished == 0, "finalizing would wait for unfinished reductions");
  comm->finalized = true;
  return comm->begin([] { return ncclSuccess; });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  const Inside inside;
  require(comm->finalized && comm->state == ncclSuccess, "destroying would block until the communicator is finalized");
  return munmap(std::exchange(comm->table, nullptr), sizeof(Table)) == 0 ? ncclSuccess : ncclSystemError;
}

// The kernels end at once, with wrong results. The call takes long enough for a careless caller to use them.
ncclResult_t ncclCommAbort(ncclComm_t comm) {
  const Inside inside;
  if (has_fault("log")) std::fprintf(stderr, "stand-in NCCL: rank %d aborts\n", comm->rank);
  unlink(comm->path.c_str());
  comm->aborted = true;
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  while (has_fault("hang-abort")) pause();
  return ncclSuccess;
}
