#include "launch/script_agent.hpp"

#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "core/console.hpp"
#include "core/error.hpp"
#include "core/process_status.hpp"
#include "launch/processes.hpp"
#include "watch/launcher.hpp"

namespace lockstep {
namespace {

constexpr const char* kAgentVariable = "LOCKSTEP_AGENT";
constexpr double kSecondsBetweenStates = 0.5;  // At most, from a script that is not frozen.
constexpr double kSecondsForOtherAgents = 5;   // After the grace.

// mpirun signals the whole process group, so the script gets its own copy of those that are only passed on.
FileDescriptor take_signals() {
  sigset_t taken;
  sigemptyset(&taken);
  for (const int signal : {SIGCHLD, SIGTERM, kSignalToEndScripts, SIGUSR1, SIGUSR2, SIGALRM}) sigaddset(&taken, signal);
  FileDescriptor queue(signalfd(-1, &taken, SFD_NONBLOCK | SFD_CLOEXEC));
  require_call(queue && sigprocmask(SIG_BLOCK, &taken, nullptr) == 0, "queue signals");
  return queue;
}

}  // namespace

ScriptAgent::ScriptAgent(int rank, std::span<const Contact> contacts, std::unique_ptr<Mesh> mesh)
    : rank_(rank),
      policy_(ScriptPolicy::from_environment([](const Error& error) { throw error; })),
      watchdog_({.rank = rank, .ranks = static_cast<int>(contacts.size()), .policy = policy_, .outlives_script = true},
                std::move(mesh)),
      pulse_(rank),
      signals_(take_signals()) {
  for (int other = 0; const Contact& contact : contacts) watchdog_.peers().introduce(other++, contact);
}

int ScriptAgent::run(const std::vector<std::string>& command, Environment environment) {
  environment[kAgentVariable] = listener_.name();
  start_child(command, environment);
  while (!is_done()) {
    obey_signals();
    look_at_child();
    const int milliseconds = watchdog_.serve(own_);
    for (const std::string& report : watchdog_.take_reports()) say(report);
    if (const std::vector<int> suspects = watchdog_.take_suspects(); !suspects.empty()) publish_suspects(suspects);
    if (std::optional<Result> result = watchdog_.take_result()) result_ = std::move(result);
    if (watchdog_.asks_for_end()) begin_end(Termination::Reason::hang);
    signal_script();
    if (result_ && termination_) pulse_.stand_in();
    pulse_.tick(watchdog_.now(), policy_.timeouts.timeout, watchdog_.peers().own().process.host);

    std::vector<pollfd> sources{{signals_.get(), POLLIN}, {listener_.descriptor(), POLLIN}};
    for (const Attachment& attachment : attachments_) sources.push_back({attachment.socket.get(), POLLIN});
    watchdog_.add_sources(sources);
    if (!is_done()) poll(sources.data(), sources.size(), milliseconds);
  }
  if (termination_) kill_all_descendants();
  if (result_) publish_result(*result_, /*json=*/false);
  return launcher_is_ending_ ? exit_code_of(FailureKind::silent) : 0;
}

bool ScriptAgent::is_done() const {
  if (termination_ && termination_->seconds_overdue(watchdog_.now()) > kSecondsForOtherAgents) return true;
  return child_ == 0 && (watchdog_.is_over() || launcher_is_ending_);
}

void ScriptAgent::start_child(const std::vector<std::string>& command, const Environment& environment) {
  require_call(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0 && (child_ = fork()) >= 0, "start the script");
  own_.process = {.presence = Presence::present, .pid = child_, .has_agent = true};
  if (child_ != 0) return;
  sigset_t none;
  sigemptyset(&none);
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && sigprocmask(SIG_SETMASK, &none, nullptr) == 0)
    become(command, environment);
  say(fmt::format("error: cannot run {}: {}", command.front(), errno_text()));
  _exit(127);
}

void ScriptAgent::obey_signals() {
  for (signalfd_siginfo signal{}; read(signals_.get(), &signal, sizeof signal) == sizeof signal;) {
    if (signal.ssi_signo == kSignalToEndScripts) begin_end(Termination::Reason::request);
    if (signal.ssi_signo != SIGTERM) continue;
    if (is_launcher(read_process_status(static_cast<pid_t>(signal.ssi_pid)).value_or(ProcessStatus()).name)) {
      launcher_is_ending_ = true;
      begin_end(Termination::Reason::signalled);
    } else if (child_ != 0) {
      kill(attachments_.empty() ? child_ : attachments_.back().pid, SIGTERM);
    }
  }
}

void ScriptAgent::read_states() {
  while (FileDescriptor socket = listener_.accept()) {
    const pid_t pid = process_at(socket);
    attachments_.push_back({std::move(socket), pid});
    heard_at_ = watchdog_.now();
  }
  attachments_.remove_if([&](const Attachment& attachment) {
    std::optional<std::string> text;
    while ((text = receive_locally(attachment.socket)) && !text->empty()) {
      if (&attachment != &attachments_.back()) continue;
      ScriptRank said = parse_script_rank(*text);
      has_said_exit_ = said.is(Presence::gone);
      own_.script = std::move(said.script);
      own_.process.pid = attachment.pid;
      own_.process.holds_gil = said.process.holds_gil;
      own_.process.aborted_on_bytes = said.process.aborted_on_bytes;
      own_.advances += std::exchange(scripts_advances_, said.advances) != said.advances ? 1 : 0;
      heard_at_ = watchdog_.now();
      send_locally(attachment.socket, watchdog_.wants_details() ? kDetailsWanted : "-");
    }
    return text.has_value();
  });
}

void ScriptAgent::look_at_child() {
  int status = 0;
  pid_t reaped = 0;
  while ((reaped = waitpid(-1, &status, WNOHANG)) > 0 && reaped != child_) continue;
  if (child_ != 0) read_states();
  if (child_ == 0) return attachments_.clear();

  ProcessState& process = own_.process;
  if (reaped == child_) {
    child_ = 0;
    process.presence = Presence::gone;
    process.holds_gil = false;
    process.silent_seconds = 0;
    (WIFSIGNALED(status) ? process.signal : process.exit_code) =
        WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status);
    if (process.exit_code == 0) own_.script.uncaught = {};
    if (process.signal == SIGTERM && !termination_) publish_termination();
    ++own_.advances;
    return;
  }
  // Nothing is known of a program that sends no state, except whether it is stopped.
  if (attachments_.empty() && !read_process_status(child_).value_or(ProcessStatus()).is_stopped) {
    heard_at_ = watchdog_.now();
    ++own_.advances;
  }
  process.silent_seconds = std::max(watchdog_.now() - heard_at_ - kSecondsBetweenStates, 0.0);
  if (has_said_exit_ || process.silent_seconds < kSecondsBetweenStates) process.silent_seconds = 0;
  process.presence = process.silent_seconds > 0 ? Presence::silent : Presence::present;
}

void ScriptAgent::begin_end(Termination::Reason reason) {
  watchdog_.expect_end();
  if (!termination_) termination_.emplace(reason, policy_.grace_seconds, rank_, watchdog_.now());
}

// SIGTERM goes to the Python alone: its workers may be needed for saving, and a shell script would only die of it.
void ScriptAgent::signal_script() {
  if (!termination_ || child_ == 0) return;
  if (attachments_.empty() && std::exchange(wrapper_is_next_, false)) kill(child_, SIGTERM);
  const int signal = termination_->signal_for(watchdog_.peers().own(), watchdog_.now());
  if (!attachments_.empty()) wrapper_is_next_ = attachments_.back().pid != child_;
  if (signal != 0) kill(attachments_.empty() ? child_ : attachments_.back().pid, signal);
  if (signal == SIGKILL) kill(child_, signal);
}

}  // namespace lockstep
