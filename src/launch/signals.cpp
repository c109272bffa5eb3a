#include "launch/signals.hpp"

#include <sys/signalfd.h>

#include "core/error.hpp"

namespace lockstep {

Signals::Signals() {
  sigset_t queued;
  sigemptyset(&queued);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGUSR1}) {
    struct sigaction action{};
    require_call(sigaction(signal, nullptr, &action) == 0, "read a signal's handler");
    if (action.sa_handler != SIG_IGN) sigaddset(&queued, signal);
  }
  queue_ = FileDescriptor(signalfd(-1, &queued, SFD_NONBLOCK | SFD_CLOEXEC));
  require_call(queue_ && sigprocmask(SIG_BLOCK, &queued, &earlier_mask_) == 0, "queue signals");
}

// What is still queued was meant for a job that has ended.
Signals::~Signals() {
  while (next()) continue;
  sigprocmask(SIG_SETMASK, &earlier_mask_, nullptr);
}

std::optional<int> Signals::next() {
  signalfd_siginfo info{};
  if (read(queue_.get(), &info, sizeof info) != sizeof info) return {};
  return static_cast<int>(info.ssi_signo);
}

void Signals::suspend() {
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGTSTP);
  require_call(raise(SIGTSTP) == 0 && sigprocmask(SIG_UNBLOCK, &stop, nullptr) == 0 &&
                   sigprocmask(SIG_BLOCK, &stop, nullptr) == 0,
               "suspend this process");
}

}  // namespace lockstep
