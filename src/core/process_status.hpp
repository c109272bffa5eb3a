#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

namespace lockstep {

struct ProcessStatus {
  std::string name;
  bool is_stopped = false;  ///< By a signal or a debugger.
  pid_t parent = 0;
};

/// Nothing if the process has ended.
std::optional<ProcessStatus> read_process_status(pid_t process);

/// "SIGSEGV"
std::string name_signal(int signal);

}  // namespace lockstep
