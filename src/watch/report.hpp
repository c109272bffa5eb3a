#pragma once

// A verdict in words.

#include <string>

#include "lockstep/result.hpp"
#include "watch/verdict.hpp"

namespace lockstep {

/// One line, for a job that is held up but has until `timeout_seconds` to go on.
std::string write_warning(RankStates states, const Verdict& verdict, double timeout_seconds);

/// The cause in a sentence, the ranks by state, any stack, and what to try. Its length does not grow with the job.
std::string write_report(RankStates states, const Verdict& verdict);

Result result_of(RankStates states, const Verdict& verdict);

}  // namespace lockstep
