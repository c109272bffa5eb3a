#pragma once

#include "launch/hosts.hpp"

namespace lockstep {

/// The hosts of an allocation, from SLURM_JOB_NODELIST ("n[01-03],gpu1") and SLURM_TASKS_PER_NODE ("2(x3),1").
/// The tasks are their slots, unless they are fewer than `ranks`, as after a bare `salloc -N 4`.
HostList slurm_hosts(std::string_view nodes, std::string_view tasks, int ranks);

}  // namespace lockstep
