#pragma once

// A trial runs in a child of each rank: a stuck one can be killed, and NCCL reads its settings once in a process.

#include <string>
#include <string_view>
#include <vector>

#include "lockstep/job.hpp"

namespace lockstep {

/// The argument of `lockstep doctor` that makes it such a child.
inline constexpr const char* kNcclTrialArgument = "--nccl-trial";

/// How a trial ended, over all ranks.
struct NcclTrial {
  std::string transports;
  bool stuck = false;
  std::string error;  ///< Of the first rank that had one.
  int error_rank = 0;

  bool right() const { return !stuck && error.empty(); }
};

/// Tries an all-reduce through NCCL on `gpu`, with these settings added to the environment. All ranks call it.
NcclTrial hold_nccl_trial(Job& job, int gpu, std::vector<std::string> environment);

/// The child's whole work. It reads its orders from standard input, and exits.
[[noreturn]] void run_nccl_trial();

/// What NCCL's log says that its channels go through, such as "P2P/CUMEM" and "NET/IB": sorted, each once.
std::vector<std::string> transports_in(std::string_view log);

}  // namespace lockstep
