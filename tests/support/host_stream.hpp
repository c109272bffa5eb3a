#pragma once

#include <functional>

namespace lockstep {

/// What a deferred back end's `Stream::native` points at, and so what the stand-in NCCL takes for a cudaStream_t.
class HostStream {
 public:
  /// It never blocks, and is called again until it returns true.
  using Task = std::function<bool()>;

  virtual ~HostStream() = default;
  virtual void enqueue(Task task) = 0;
};

}  // namespace lockstep
