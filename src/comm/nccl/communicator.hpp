#pragma once

#include <mutex>
#include <string>

#include "comm/nccl/nccl.hpp"

struct ncclComm;

namespace lockstep {

NcclId make_nccl_id();

/// A non-blocking NCCL communicator. After each call that begins something, poll `ready` before any other.
/// Errors are `EchoError`s, since a peer's death looks like one.
///
/// Ending it can wait for other ranks, so its destructor does not: call `begin_finalize` and `destroy`, or `abort`.
class NcclCommunicator {
 public:
  /// On the calling thread's current device.
  void begin_joining(const NcclId& id, int rank, int ranks);
  void begin_all_reduce(const Reduction& reduction, void* stream);
  /// In place: `all` has a part as large as `own` for each rank, and `own` is this rank's.
  void begin_reduce_scatter(const float* all, std::span<float> own, void* stream);
  void begin_all_gather(std::span<const float> own, float* all, void* stream);
  void begin_broadcast(std::span<float> values, int root, void* stream);
  void begin_finalize();

  /// Whether the host's part of the last call is over: a reduction's kernel is then in its stream. Throws if anything
  /// has failed, however long ago it began.
  bool ready();

  void destroy();

  /// For another thread, as the process ends. It may hang. Every later call blocks for ever, so that nobody continues
  /// with what the aborted kernels left in their buffers.
  void abort();

 private:
  std::mutex mutex_;  ///< An abort is safe only while no other thread is inside NCCL.
  ncclComm* handle_ = nullptr;
  const char* last_call_ = "";
};

}  // namespace lockstep
