#pragma once

#include <memory>
#include <string_view>

#include "backend/backend.hpp"
#include "lockstep/compute_options.hpp"
#include "lockstep/job.hpp"

namespace lockstep {

/// This rank's GPU, once it has passed a known-answer step; or null, on all ranks, if the job is to run on CPUs.
std::unique_ptr<Backend> open_gpu(Job& job, const ComputeOptions& options);

/// For a job that --device auto keeps on CPUs. Only a user who has a GPU is told the reason.
void note_unused_gpu(const Job& job, std::string_view reason);

}  // namespace lockstep
