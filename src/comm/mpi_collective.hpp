#pragma once

#include <memory>

#include "comm/collective.hpp"
#include "lockstep/job.hpp"

namespace lockstep {

/// Plain MPI on host memory. `all_reduce` blocks, since MPI_Allreduce is much faster than MPI_Iallreduce.
/// `start_sum` does not.
std::unique_ptr<Collective> make_mpi_collective(Job& job);

}  // namespace lockstep
