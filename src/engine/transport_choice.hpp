#pragma once

#include <memory>

#include "backend/backend.hpp"
#include "comm/collective.hpp"
#include "lockstep/job.hpp"

namespace lockstep {

/// The transport that suits `backend` and all ranks' devices, or the one asked for. Refuses one that cannot work.
std::unique_ptr<Collective> make_collective(Job& job, Backend& backend, Transport transport, int threads);

}  // namespace lockstep
