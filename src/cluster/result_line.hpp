#pragma once

#include "lockstep/result.hpp"

namespace lockstep {

/// Set by `lockstep run` to a word of its choice. The result then goes to it, as a line on standard error that starts
/// with that word, since a launcher carries the ranks' output from any host.
inline constexpr const char* kSupervisorVariable = "LOCKSTEP_SUPERVISOR";

/// Hands a job's result to the supervisor if there is one, and otherwise prints it if `json`. False if that failed.
bool publish_result(const Result& result, bool json);

}  // namespace lockstep
