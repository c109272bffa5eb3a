#pragma once

#include "doctor/finding.hpp"
#include "lockstep/job.hpp"

namespace lockstep {

/// Tries an all-reduce through NCCL, if there are several ranks and each has a GPU. All ranks call it.
Findings check_nccl(Job& job, const Survey& survey);

}  // namespace lockstep
