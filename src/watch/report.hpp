#pragma once

// A verdict in words.

#include <string>

#include "lockstep/result.hpp"
#include "watch/verdict.hpp"

namespace lockstep {

/// For a job that is held up but has until `limit_seconds` to continue: one line.
std::string write_warning(RankStates states, const Verdict& verdict, double limit_seconds);

/// The cause in a sentence, the ranks by state, any stack, and what to try. Its length does not grow with the job.
std::string write_report(RankStates states, const Verdict& verdict);

Result result_of(RankStates states, const Verdict& verdict);

}  // namespace lockstep
