#pragma once

// What a report says only of PyTorch scripts.

#include "lockstep/result.hpp"
#include "watch/verdict.hpp"

namespace lockstep {

/// Nothing where the words for lockstep's own jobs fit.
std::optional<std::string> script_cause(RankStates states, const Verdict& verdict);
std::optional<std::string_view> script_advice(const Verdict& verdict);

// Each of these is empty, or starts with a blank line.

/// Each process group's last collective.
std::string write_groups(RankStates states);

/// Python's stacks, those of the culprits first. Equal ones stand once.
std::string write_stacks(RankStates states, const Verdict& verdict);

/// Of scripts that have all exited with 0, and otherwise nothing.
std::optional<Result> result_of_success(RankStates states);

}  // namespace lockstep
