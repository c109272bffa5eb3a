#pragma once

#include "watch/script/script_state.hpp"

namespace lockstep {

/// The ranks by state, their last collectives by group, and their stacks. Each line starts with a newline.
std::string write_script_tables(ScriptRanks ranks, std::span<const int> culprits);

}  // namespace lockstep
