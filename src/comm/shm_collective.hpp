#pragma once

#include <memory>

#include "comm/collective.hpp"
#include "lockstep/job.hpp"

namespace lockstep {

/// Shared memory within each host, and MPI between hosts, on host memory. It adds on up to `threads` threads.
/// Whenever /dev/shm runs short, all ranks say so once and continue through plain MPI.
std::unique_ptr<Collective> make_shm_collective(Job& job, int threads);

}  // namespace lockstep
