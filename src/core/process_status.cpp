#include "core/process_status.hpp"

#include <fmt/format.h>

#include <fstream>
#include <sstream>

namespace lockstep {

// "7 (a name) T 1 ...", where the name may itself hold brackets.
std::optional<ProcessStatus> read_process_status(pid_t process) {
  std::string line;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", process)), line);
  const std::size_t open = line.find('(');
  const std::size_t close = line.rfind(')');
  if (close == std::string::npos) return {};
  ProcessStatus status{line.substr(open + 1, close - open - 1)};
  char state = 0;
  std::istringstream(line.substr(close + 1)) >> state >> status.parent;
  status.is_stopped = state == 'T' || state == 't';
  return status;
}

}  // namespace lockstep
