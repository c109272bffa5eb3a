#pragma once

#include <mutex>
#include <string>

#include "comm/nccl/nccl.hpp"

struct ncclComm;

namespace lockstep {

/// "2.28.9"
std::string nccl_version();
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
  void begin_finalize();

  /// Whether the host's part of the last call is over: a reduction's kernel is then in its stream. Throws if anything
  /// has failed, however long ago it began.
  bool ready();

  void destroy();

  /// For another thread, as the process ends. It may hang. Every later call blocks for ever, so that nobody goes on
  /// with what the aborted kernels left in their buffers.
  void abort();

 private:
  std::mutex mutex_;  ///< An abort is safe only while no other thread is inside NCCL.
  ncclComm* handle_ = nullptr;
  const char* last_call_ = "";
};

}  // namespace lockstep
