#pragma once

#include <cstdint>

namespace lockstep {

/// Something that finishes its work later, in the order in which it was asked: a stream, or a transport.
class WorkQueue {
 public:
  virtual ~WorkQueue() = default;

  /// Never blocks. It may advance the work, and throws if the work failed.
  virtual bool finished(std::uint64_t ticket) = 0;
};

/// A place in a queue of work, for `Runtime::wait`. It owns nothing and may be dropped. The default one is finished.
struct Request {
  WorkQueue* queue = nullptr;
  std::uint64_t ticket = 0;

  bool finished() const { return queue == nullptr || queue->finished(ticket); }
};

}  // namespace lockstep
