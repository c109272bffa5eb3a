#pragma once

#include <memory>

#include "watch/roll_call.hpp"

namespace lockstep {

/// Null if the launcher has no PMIx, or this build lacks it.
std::unique_ptr<RollCall> open_roll_call();

}  // namespace lockstep
