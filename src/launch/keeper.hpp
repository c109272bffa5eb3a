#pragma once

#include <sys/types.h>

#include "core/file_descriptor.hpp"
#include "launch/mpirun_line.hpp"

namespace lockstep {

/// A child process that runs mpirun, adopts all that mpirun leaves behind, and ends them when mpirun exits or this
/// process lets go, be it by SIGKILL. It signals only its own unreaped children, so an id cannot have been reused.
///
/// It has a session of its own. The terminal's signals then reach the supervisor alone, and ssh fails where it would
/// have stopped to ask for a password.
class Keeper {
 public:
  /// `output` gets mpirun's standard error, and its standard output if `takes_standard_output`.
  Keeper(const Invocation& call, bool takes_standard_output);
  Keeper(const Keeper&) = delete;
  Keeper& operator=(const Keeper&) = delete;
  ~Keeper();

  /// Reads without blocking.
  int output() const { return output_.get(); }

  void signal_mpirun(int signal);

  /// Has mpirun asked to end, and a little later, all processes killed.
  void let_go();

  /// Readable once all processes are gone.
  int end_event() const { return line_.get(); }

  /// Waits for that, and gives mpirun's status as `waitpid` does.
  int wait();

  /// Its process id, if something has stopped it.
  std::optional<pid_t> frozen_mpirun() const;

  /// The arguments of the programs that mpirun is running.
  std::vector<std::string> arguments_of_helpers() const;

 private:
  FileDescriptor output_;
  FileDescriptor line_;  ///< Signals' numbers go out on it, and mpirun's status comes back.
  pid_t process_ = -1;
};

}  // namespace lockstep
