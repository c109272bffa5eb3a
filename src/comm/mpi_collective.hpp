#pragma once

#include <memory>

#include "comm/collective.hpp"
#include "lockstep/job.hpp"

namespace lockstep {

/// Plain MPI on host memory. Its calls block, since MPI_Allreduce is much faster than MPI_Iallreduce.
std::unique_ptr<Collective> make_mpi_collective(Job& job);

}  // namespace lockstep
