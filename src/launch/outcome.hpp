#pragma once

#include "launch/hosts.hpp"
#include "launch/transcript.hpp"
#include "lockstep/result.hpp"

namespace lockstep {

/// Why an attempt was over.
struct Ending {
  enum class Cause {
    mpirun_exited,
    timed_out,    ///< Nothing was heard for `seconds`.
    interrupted,  ///< The supervisor got `signal`.
  };
  Cause cause = Cause::mpirun_exited;
  int mpirun_status = 0;  ///< As `waitpid` gives it.
  int signal = 0;
  double seconds = 0;
  std::vector<std::string> hosts_being_called;             ///< Those for which ssh was still running.
  std::optional<std::pair<std::string, int>> failing_mtu;  ///< A host that packets of that size do not reach.
  std::optional<int> frozen_mpirun;                        ///< Its process id, if it was stopped.
};

struct Outcome {
  Json result;          ///< The ranks' own, where there is one, with whatever fields their version has.
  std::string message;  ///< What the user has yet to be told, if anything.
  bool was_told_to_stop = false;

  int exit_code() const { return result.at("exit_code").get<int>(); }
};

Outcome failed_outcome(const Failure& failure, int ranks);

/// `placed` comes from `place_ranks`.
Outcome outcome_of(const Heard& heard, const Ending& ending, const HostList& placed, int ranks);

}  // namespace lockstep
