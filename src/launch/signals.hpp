#pragma once

#include <csignal>
#include <optional>

#include "core/file_descriptor.hpp"

namespace lockstep {

/// Queues the signals that a user sends to a job, for as long as it lives. One that was ignored, as by nohup, stays so.
class Signals {
 public:
  Signals();
  Signals(const Signals&) = delete;
  Signals& operator=(const Signals&) = delete;
  ~Signals();

  /// Readable when there is a `next`.
  int descriptor() const { return queue_.get(); }
  std::optional<int> next();

  /// Stops this process as Ctrl-Z does, and returns when it is resumed.
  static void suspend();

 private:
  sigset_t earlier_mask_{};
  FileDescriptor queue_;
};

}  // namespace lockstep
