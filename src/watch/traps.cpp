#include "watch/traps.hpp"

#include <fmt/format.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "core/error.hpp"
#include "core/process_status.hpp"
#include "core/read_scope.hpp"
#include "watch/launcher.hpp"
#include "watch/stack_trace.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kSignalStackBytes = 128 << 10;
constexpr unsigned kMaxSecondsHeld = 8;  // The crash may have taken the watchdog with it.
constexpr int kOwnFrames = 3;            // StackTrace::capture, a handler, and what called the handler.

// Signal handlers can reach nothing but globals.
std::atomic<int> alarm_event = -1;
pid_t job_process = 0;
pthread_t job_thread{};

std::atomic<bool> sigterm_arrived = false;
std::atomic<pid_t> sigterm_sender = 0;
std::atomic<bool> asked_to_stop = false;
std::atomic<bool> asked_to_pause = false;
std::atomic_flag ending;
std::atomic<Fate> end_fate = Fate::running;  // Set after these two.
int end_signal = 0;
StackTrace end_stack;

std::atomic<bool> probe_is_done = false;
StackTrace probe_stack;

int probe_signal() { return SIGRTMIN + 7; }

// A forked child has our handlers, but no watchdog.
bool is_watched() { return alarm_event >= 0 && getpid() == job_process; }

void sound_alarm() {
  const int saved_errno = errno;
  static_cast<void>(eventfd_write(alarm_event, 1));  // The watchdog's next tick would notice anyway.
  errno = saved_errno;
}

[[gnu::always_inline]] inline void hold_for_the_watchdog(Fate fate, int signal) {
  if (!is_watched()) return;
  if (!ending.test_and_set()) {
    end_signal = signal;
    end_stack.capture();
    end_fate = fate;
    sound_alarm();
  }
  for (unsigned seconds = kMaxSecondsHeld; seconds > 0;) seconds = sleep(seconds);
}

void die_of(int signal) {
  if (std::signal(signal, SIG_DFL) == SIG_ERR || raise(signal) != 0) _exit(128 + signal);
}

void speak_for_the_watchdog() {
  constexpr std::string_view kLine =
      "lockstep: error: this rank crashed, and its watchdog could not report. Its stack:\n";
  alarm(2);  // Printing may block, on a pipe or on the loader's lock.
  if (write(STDERR_FILENO, kLine.data(), kLine.size()) > 0) end_stack.print();
}

void on_crash(int signal, siginfo_t* details, void* /*context*/) {
  if (signal == SIGBUS && ReadScope::absorb_bus_error(details->si_addr)) return;
  hold_for_the_watchdog(Fate::crashed, signal);
  if (is_watched()) speak_for_the_watchdog();
  die_of(signal);
}

void on_exit_call() { hold_for_the_watchdog(Fate::left, 0); }

void on_terminate(int signal, siginfo_t* details, void* /*context*/) {
  if (!is_watched()) return die_of(signal);
  sigterm_sender = details->si_pid;
  sigterm_arrived = true;
  sound_alarm();
}

void on_stop_request(int /*signal*/, siginfo_t* /*details*/, void* /*context*/) { asked_to_stop = true; }

void on_interrupt(int signal) {
  constexpr std::string_view kLine = "\nlockstep: saving and stopping; Ctrl-C now ends the job at once\n";
  const int saved_errno = errno;
  asked_to_stop = true;
  if (signal == SIGINT && write(STDERR_FILENO, kLine.data(), kLine.size()) < 0) errno = saved_errno;
}

void on_broken_pipe(int /*signal*/, siginfo_t* /*details*/, void* /*context*/) {}

void on_probe(int /*signal*/, siginfo_t* /*details*/, void* /*context*/) {
  probe_stack.capture();
  probe_is_done = true;
}

}  // namespace

Traps::Traps(int alarm_descriptor, bool has_peers) {
  job_process = getpid();
  job_thread = pthread_self();
  alarm_event = alarm_descriptor;
  probe_stack.capture();  // The first call loads the unwinder.

  stack_t stack{};
  require_call(sigaltstack(nullptr, &stack) == 0, "read the signal stack");
  if (stack.ss_flags == SS_DISABLE) {
    signal_stack_.resize(kSignalStackBytes);
    stack = {.ss_sp = signal_stack_.data(), .ss_flags = 0, .ss_size = signal_stack_.size()};
    require_call(sigaltstack(&stack, nullptr) == 0, "set a signal stack");
  }
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) trap(signal, on_crash);
  trap(SIGTERM, on_terminate);
  trap(SIGUSR1, on_stop_request);
  // Open MPI's write to a dead rank's socket would kill this one too, which would then share the blame.
  if (has_peers) trap(SIGPIPE, on_broken_pipe);
  trap(probe_signal(), on_probe);
  static const bool exit_is_trapped = std::atexit(on_exit_call) == 0;
  require_call(exit_is_trapped, "watch for an early exit");
}

// These calls fail only on arguments that have already been accepted.
Traps::~Traps() {
  alarm_event = -1;
  std::erase(trapped_, SIGUSR1);  // A request to stop that comes too late should not kill.
  for (const int signal : trapped_) static_cast<void>(std::signal(signal, SIG_DFL));
  const stack_t none{.ss_flags = SS_DISABLE};
  if (!signal_stack_.empty()) static_cast<void>(sigaltstack(&none, nullptr));
}

void Traps::trap(int signal, void (*handler)(int, siginfo_t*, void*)) {
  struct sigaction action{};
  require_call(sigaction(signal, nullptr, &action) == 0, "read a signal's handler");
  if (action.sa_handler != SIG_DFL) return;
  action = {};
  action.sa_sigaction = handler;
  // The thread's own stack may have overflowed. And oneDNN's matmul points it into the heap, which a signal would
  // spoil.
  action.sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK;
  require_call(sigaction(signal, &action, nullptr) == 0, "set a signal's handler");
  trapped_.push_back(signal);
}

Fate Traps::fate() const {
  if (end_fate != Fate::running) return end_fate;
  return sigterm_arrived ? Fate::terminated : Fate::running;
}

void Traps::stop_on_interrupt() {
  for (const int signal : {SIGINT, SIGHUP}) {
    struct sigaction action{};
    require_call(sigaction(signal, nullptr, &action) == 0, "read a signal's handler");
    if (action.sa_handler != SIG_DFL) continue;  // As under nohup.
    action.sa_handler = on_interrupt;
    action.sa_flags = static_cast<int>(SA_RESTART | SA_ONSTACK | (signal == SIGINT ? SA_RESETHAND : 0));
    require_call(sigaction(signal, &action, nullptr) == 0, "set a signal's handler");
  }
}

void Traps::listen_for_pause() {
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) { asked_to_pause = true; };
  action.sa_flags = SA_RESTART | SA_ONSTACK;
  require_call(sigaction(kSignalToPause, &action, nullptr) == 0, "set a signal's handler");
}

bool Traps::got_pause_request() { return asked_to_pause; }

bool Traps::got_sigterm() { return sigterm_arrived; }
bool Traps::sigterm_is_from_outside() {
  pid_t ancestor = getppid();
  while (ancestor != sigterm_sender) {
    const std::optional<ProcessStatus> status = read_process_status(ancestor);
    if (!status) return false;
    if (is_launcher(status->name)) return true;
    ancestor = status->parent;
  }
  return false;
}

bool Traps::was_asked_to_stop() { return asked_to_stop; }

void Traps::treat_sigterm_as_stop_request() {
  if (sigterm_arrived.exchange(false)) asked_to_stop = true;
}

void Traps::describe_end(Reply& reply) const {
  if (end_fate == Fate::running) return;
  if (end_signal != 0) reply.message = fmt::format("{} ({})", name_signal(end_signal), strsignal(end_signal));
  reply.stack = end_stack.describe(kOwnFrames);
}

std::string Traps::stack_of_job_thread() const {
  probe_is_done = false;
  if (trapped_.empty() || trapped_.back() != probe_signal() || pthread_kill(job_thread, probe_signal()) != 0) return {};
  for (int tries = 0; tries < 100 && !probe_is_done; ++tries) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return probe_is_done ? probe_stack.describe(kOwnFrames) : "";
}

}  // namespace lockstep
