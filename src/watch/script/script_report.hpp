#pragma once

// A verdict on scripts, in words.

#include "lockstep/result.hpp"
#include "watch/script/script_verdict.hpp"

namespace lockstep {

/// The cause in a sentence, the ranks by state, their stacks, and what to try. It is an error if the verdict is
/// certain, and otherwise a warning. Its length does not grow with the job.
std::string write_script_report(ScriptRanks ranks, const ScriptVerdict& verdict);

/// What a rank says as Gloo aborts it.
std::string write_own_abort(const ScriptRank& own, int rank);

/// What a rank adds that has failed because of that.
std::string write_stacks_at_abort(ScriptRanks ranks, int survivor);

/// For a user who asks.
std::string write_script_status(ScriptRanks ranks);

Result result_of(ScriptRanks ranks, const ScriptVerdict& verdict);

/// Of scripts that have all ended, with no verdict.
Result result_at_the_end(ScriptRanks ranks);

}  // namespace lockstep
