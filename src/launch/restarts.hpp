#pragma once

#include "launch/outcome.hpp"
#include "launch/plan.hpp"
#include "launch/relay.hpp"
#include "launch/restart_policy.hpp"

namespace lockstep {

/// Runs the job, and again from its checkpoint after each failure that may not repeat, or when its hosts change, for as
/// long as the `policy` says. The outcome is the last attempt's, and its result also lists the failures that came
/// before.
Outcome run_with_restarts(Plan plan, RestartPolicy policy, Relay& relay);

}  // namespace lockstep
