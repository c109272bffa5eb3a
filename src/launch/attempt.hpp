#pragma once

#include "launch/outcome.hpp"
#include "launch/plan.hpp"
#include "launch/relay.hpp"
#include "launch/signals.hpp"

namespace lockstep {

/// Runs the job once under mpirun, and returns when its processes on this host are gone.
/// The job's messages go through `relay`, which may still hold some.
Outcome attempt(const Plan& plan, const HostList& hosts, int ranks, Signals& signals, Relay& relay);

}  // namespace lockstep
