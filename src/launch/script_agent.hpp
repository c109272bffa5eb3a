#pragma once

#include <csignal>
#include <list>

#include "launch/plan.hpp"
#include "watch/result_line.hpp"
#include "watch/script/script_watchdog.hpp"
#include "watch/script/termination.hpp"

namespace lockstep {

/// What `lockstep run` has mpirun pass on to end a job of scripts. mpirun's own SIGTERM is followed by SIGKILL within a
/// second, and the signals that it passes on go to the script too, which ignores this one.
inline constexpr int kSignalToEndScripts = SIGURG;

/// The parent of one rank's script under `lockstep run`. It has that rank's watchdog, so it can answer before the
/// script starts and after it has gone. It stays until all ranks' scripts have, since mpirun ends a job at the first
/// failure.
class ScriptAgent {
 public:
  ScriptAgent(int rank, std::span<const Contact> contacts, std::unique_ptr<Mesh> mesh);

  /// Returns the agent's exit code. The job's own is in the result that one of the agents publishes.
  int run(const std::vector<std::string>& command, Environment environment);

 private:
  /// A Python process that sends its state: the child, or one that a shell script has started.
  struct Attachment {
    FileDescriptor socket;
    pid_t pid = 0;
  };

  void start_child(const std::vector<std::string>& command, const Environment& environment);
  void obey_signals();
  void read_states();
  void look_at_child();
  void begin_end(Termination::Reason reason);
  void signal_script();
  bool is_done() const;

  int rank_;
  ScriptPolicy policy_;
  ScriptWatchdog watchdog_;
  Pulse pulse_;
  LocalListener listener_{"lockstep-agent"};
  FileDescriptor signals_;

  pid_t child_ = 0;                    ///< 0 once it has been reaped.
  std::list<Attachment> attachments_;  ///< The last one is the rank.
  ScriptRank own_;
  std::uint64_t scripts_advances_ = 0;
  double heard_at_ = 0;
  bool has_said_exit_ = false;

  std::optional<Termination> termination_;
  bool wrapper_is_next_ = false;
  bool launcher_is_ending_ = false;
  std::optional<Result> result_;
};

}  // namespace lockstep
