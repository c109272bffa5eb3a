#pragma once

#include "lockstep/job.hpp"

namespace lockstep {

/// Runs on every rank, after the roll call and before MPI starts.
using BeforeMpi = std::function<void(Runtime&)>;

/// The public `run_job`, with a step before MPI, which may be empty.
int run_job(const JobOptions& options, const std::function<Result(Job&)>& work, const BeforeMpi& before_mpi);

}  // namespace lockstep
