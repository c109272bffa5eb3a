#pragma once

// A trial runs in a child of each rank: a stuck one can be killed, and NCCL reads its settings once in a process.

#include <string>
#include <string_view>
#include <vector>

#include "doctor/finding.hpp"
#include "lockstep/job.hpp"

namespace lockstep {

/// The argument of `lockstep doctor` that makes it such a child.
inline constexpr const char* kNcclTrialArgument = "--nccl-trial";

/// Tries an all-reduce through NCCL, if there are several ranks and each has a GPU. All ranks call it.
Findings check_nccl(Job& job, const Survey& survey);

/// The child's whole work. It reads its orders from standard input, and exits.
[[noreturn]] void run_nccl_trial();

/// What NCCL's log says that its channels go through, such as "P2P/CUMEM" and "NET/IB": sorted, each once.
std::vector<std::string> transports_in(std::string_view log);

}  // namespace lockstep
