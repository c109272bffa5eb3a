#pragma once

// How a report shows Python's stacks.

#include "watch/script/script_state.hpp"

namespace lockstep {

/// Such as "train.py:12": the innermost line of the user's own. For a script that is itself installed, the outermost
/// library stands in for the user.
std::string users_line(const Stack& stack);

/// The stacks of all threads, with the culprits' first, and the exceptions that are being handled. Ranks with equal
/// stacks share one. Each line starts with a newline.
std::string write_stacks(ScriptRanks ranks, std::span<const int> culprits);

}  // namespace lockstep
