#pragma once

#include <csignal>

namespace lockstep {

/// Blocks all signals on this thread while it lives. A thread that starts meanwhile inherits that, and so never takes
/// a signal that another thread expects.
class BlockedSignals {
 public:
  BlockedSignals() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &earlier_mask_);
  }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &earlier_mask_, nullptr); }

 private:
  sigset_t earlier_mask_{};
};

}  // namespace lockstep
