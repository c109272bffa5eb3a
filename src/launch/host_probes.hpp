#pragma once

#include <map>
#include <set>

#include "launch/keeper.hpp"
#include "launch/plan.hpp"

namespace lockstep {

/// Finds out which hosts can be reached: those on which mpirun can run a command, by whatever means the user has set
/// up.
class HostProbes {
 public:
  explicit HostProbes(Plan plan);
  HostProbes(const HostProbes&) = delete;
  HostProbes& operator=(const HostProbes&) = delete;
  ~HostProbes() { forget(); }

  /// Begins anew, without waiting.
  void start(const std::set<std::string>& hosts);

  /// Waits for these, which it starts unless it has done so in the last `fresh_seconds`.
  std::set<std::string> find_unreachable(const std::set<std::string>& hosts, double fresh_seconds);

 private:
  struct Probe {
    explicit Probe(const Invocation& call);

    Keeper keeper;
    double deadline;
  };

  void add(const std::set<std::string>& hosts);
  void forget();

  Plan plan_;
  std::map<std::string, Probe> probes_;
  double started_at_ = 0;
};

}  // namespace lockstep
