#pragma once

#include <map>
#include <string>
#include <vector>

#include "lockstep/job.hpp"

namespace lockstep {

using Environment = std::map<std::string, std::string, std::less<>>;

/// What to launch, on whichever hosts.
struct Plan {
  std::string mpirun;  ///< Its path.
  std::vector<std::string> mpirun_arguments;
  std::vector<std::string> command;
  Environment environment;
  std::string hostfile;            ///< If the hosts come from one, which may change while the job runs.
  JobOptions job;                  ///< As far as the command's line shows them.
  bool keeps_checkpoints = false;  ///< As far as the command's line, or an earlier attempt, shows it.
  bool binds_to_numa_nodes = false;
  bool is_script = false;  ///< Of Python, which the package watches.
  bool resumes = false;    ///< When it is started again.
};

}  // namespace lockstep
