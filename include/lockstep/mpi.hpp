#pragma once

// For programs that use MPI themselves. No other header of the library needs <mpi.h>.

#include <mpi.h>

#include "lockstep/job.hpp"

namespace lockstep {

/// A job of the ranks of `communicator`, which all call this together. MPI stays the caller's to finalize, after the
/// job has finished. A failure still ends the processes.
inline Job adopt(MPI_Comm communicator, const JobOptions& options = {}) {
  return Job(options, Job::Adopted{MPI_Comm_c2f(communicator)});
}

}  // namespace lockstep
