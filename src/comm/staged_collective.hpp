#pragma once

#include <memory>

#include "backend/backend.hpp"
#include "comm/collective.hpp"
#include "lockstep/job.hpp"

namespace lockstep {

/// Plain MPI on a device's memory, which it copies to the host and back. Its calls block.
std::unique_ptr<Collective> make_staged_collective(Job& job, Backend& backend);

}  // namespace lockstep
