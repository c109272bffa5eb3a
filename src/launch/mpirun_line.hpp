#pragma once

#include "launch/hosts.hpp"
#include "launch/plan.hpp"

namespace lockstep {

struct Invocation {
  std::vector<std::string> words;
  Environment environment;
  bool takes_standard_input = false;
};

/// How to call mpirun, in terms common to Open MPI 4.1 and 5. `placed` comes from `place_ranks`.
/// A setting of the user's, as an argument or in the environment, replaces ours.
Invocation mpirun_line(const Plan& plan, const HostList& placed, int ranks);

}  // namespace lockstep
