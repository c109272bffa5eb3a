#pragma once

#include "launch/outcome.hpp"
#include "launch/plan.hpp"
#include "launch/relay.hpp"
#include "launch/roster.hpp"

namespace lockstep {

/// Runs the job, and again from its checkpoint after each failure that may not repeat, up to `max_restarts` times.
/// The outcome is the last attempt's, and its result also lists the failures that came before.
Outcome run_with_restarts(Plan plan, Roster roster, std::uint64_t max_restarts, Relay& relay);

}  // namespace lockstep
