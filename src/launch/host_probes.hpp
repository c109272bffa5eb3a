#pragma once

#include <deque>
#include <map>

#include "launch/keeper.hpp"
#include "launch/plan.hpp"

namespace lockstep {

/// Finds out which hosts could take part in a job: those on which mpirun can run a command, by whatever means the user
/// has set up, and which have the job's files.
class HostProbes {
 public:
  /// What is wrong with each host, such as "cannot be reached". Empty text for one that is fit.
  using Answers = std::map<std::string, std::string>;

  explicit HostProbes(Plan plan);
  HostProbes(const HostProbes&) = delete;
  HostProbes& operator=(const HostProbes&) = delete;
  ~HostProbes();

  /// From now on a host must have these.
  void look_for(const std::vector<std::string>& files);

  void set_patience(double seconds) { patience_seconds_ = seconds; }

  /// Does nothing if that host's probe is under way.
  void start(const std::string& host);

  /// Of the probes that have ended since the last call. It does not wait.
  Answers collect();

 private:
  struct Probe {
    Probe(const Invocation& call, double patience_seconds);

    Keeper keeper;
    double deadline;
  };

  Plan plan_;
  double patience_seconds_ = 0;
  std::map<std::string, Probe> probes_;
  std::deque<std::string> queued_;
};

}  // namespace lockstep
