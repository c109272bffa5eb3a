#include "launch/keeper.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <utility>

#include "core/clock.hpp"
#include "core/console.hpp"
#include "core/error.hpp"
#include "core/process_status.hpp"
#include "launch/processes.hpp"

namespace lockstep {
namespace {

constexpr double kSecondsToTidyUp = 3;  // mpirun takes two to end its ranks, and then removes their files.
constexpr int kReapEveryMs = 20;
constexpr int kKilled = SIGKILL;  // As a status.

// A fork must never return or unwind into its parent's code.
template <class Body>
pid_t fork_to(Body body) {
  const pid_t child = fork();
  require_call(child >= 0, "fork for mpirun");
  if (child > 0) return child;
  try {
    body();
    _exit(0);
  } catch (const std::exception& error) {
    say(fmt::format("error: {}", error.what()));
    _exit(127);
  }
}

void become_mpirun(const Invocation& call, int output, bool takes_standard_output) {
  require_call(dup2(output, STDERR_FILENO) >= 0, "redirect mpirun's output");
  if (takes_standard_output) require_call(dup2(output, STDOUT_FILENO) >= 0, "redirect mpirun's output");
  if (!call.takes_standard_input || isatty(STDIN_FILENO) != 0)
    require_call(dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO) >= 0, "redirect mpirun's input");
  sigset_t none;
  sigemptyset(&none);
  require_call(
      setpgid(0, 0) == 0 && prctl(PR_SET_PDEATHSIG, SIGTERM) == 0 && sigprocmask(SIG_SETMASK, &none, nullptr) == 0,
      "prepare a process for mpirun");
  become(call.words, call.environment);
  require_call(false, "start mpirun");
}

// Nothing if mpirun has outlived the supervisor's patience.
std::optional<int> attend(pid_t mpirun, int line) {
  for (std::optional<double> deadline; !deadline || now_seconds() < *deadline;) {
    int status = 0;
    while (true) {
      const pid_t ended = waitpid(-1, &status, WNOHANG);
      if (ended == mpirun) return status;
      if (ended <= 0) break;
    }
    pollfd supervisor{deadline ? -1 : line, POLLIN};
    if (poll(&supervisor, 1, kReapEveryMs) <= 0) continue;
    if (char signal = 0; read(line, &signal, 1) == 1) {
      kill(mpirun, signal);
    } else {
      kill(mpirun, SIGTERM);
      kill(mpirun, SIGCONT);
      deadline = now_seconds() + kSecondsToTidyUp;
    }
  }
  return {};
}

}  // namespace

Keeper::Keeper(const Invocation& call, bool takes_standard_output) {
  std::array<int, 2> ends{};
  require_call(pipe2(ends.data(), O_CLOEXEC) == 0, "open a pipe for mpirun");
  output_ = FileDescriptor(ends[0]);
  const FileDescriptor far_output(ends[1]);
  require_call(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0, "open a line to mpirun's keeper");
  line_ = FileDescriptor(ends[0]);
  const FileDescriptor far_line(ends[1]);
  require_call(fcntl(output_.get(), F_SETFL, O_NONBLOCK) == 0 && std::signal(SIGCHLD, SIG_DFL) != SIG_ERR,
               "watch mpirun");

  process_ = fork_to([&] {
    line_ = FileDescriptor();
    require_call(setsid() >= 0 && prctl(PR_SET_CHILD_SUBREAPER, 1) == 0 && prctl(PR_SET_NAME, "mpirun-keeper") == 0,
                 "start mpirun's keeper");
    const pid_t mpirun = fork_to([&] { become_mpirun(call, far_output.get(), takes_standard_output); });
    const int status = attend(mpirun, far_line.get()).value_or(kKilled);
    kill_all_descendants();
    send(far_line.get(), &status, sizeof status, MSG_NOSIGNAL);  // The supervisor may be gone.
  });
}

Keeper::~Keeper() {
  let_go();
  if (process_ > 0) wait();
}

// These two fail only when the keeper has ended, which `end_event` shows.
void Keeper::signal_mpirun(int signal) {
  const auto number = static_cast<char>(signal);
  send(line_.get(), &number, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

void Keeper::let_go() { shutdown(line_.get(), SHUT_WR); }

int Keeper::wait() {
  int status = 0;
  if (recv(line_.get(), &status, sizeof status, MSG_WAITALL) != sizeof status) status = kKilled;
  waitpid(std::exchange(process_, -1), nullptr, 0);
  return status;
}

std::optional<pid_t> Keeper::frozen_mpirun() const {
  for (const pid_t child : children_of(process_)) {
    if (read_process_status(child).value_or(ProcessStatus()).is_stopped) return child;
  }
  return {};
}

std::vector<std::string> Keeper::arguments_of_helpers() const {
  std::vector<std::string> arguments;
  for (const pid_t mpirun : children_of(process_)) {
    for (const pid_t helper : children_of(mpirun)) {
      for (std::string& argument : arguments_of(helper)) arguments.push_back(std::move(argument));
    }
  }
  return arguments;
}

}  // namespace lockstep
