#include "core/process_status.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <fstream>
#include <sstream>

namespace lockstep {

// "7 (a name) T 1 ...", where the name may itself hold brackets and line breaks.
std::optional<ProcessStatus> read_process_status(pid_t process) {
  std::string line;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", process)), line, '\0');
  const std::size_t open = line.find('(');
  const std::size_t close = line.rfind(')');
  if (close == std::string::npos) return {};
  ProcessStatus status{line.substr(open + 1, close - open - 1)};
  char state = 0;
  std::istringstream(line.substr(close + 1)) >> state >> status.parent;
  status.is_stopped = state == 'T' || state == 't';
  return status;
}

// glibc has sigabbrev_np only from 2.32 on, and the wheel runs on 2.28.
std::string name_signal(int signal) {
  const auto abbreviate = reinterpret_cast<const char* (*)(int)>(dlsym(RTLD_DEFAULT, "sigabbrev_np"));
  const char* const name = abbreviate != nullptr ? abbreviate(signal) : nullptr;
  return name != nullptr ? fmt::format("SIG{}", name) : fmt::format("signal {}", signal);
}

}  // namespace lockstep
