#pragma once

#include <functional>

#include "launch/host_probes.hpp"
#include "launch/relay.hpp"
#include "launch/roster.hpp"

namespace lockstep {

/// Keeps a `Roster` true to the world: it probes the hosts, follows the hostfile, and says what has changed.
class HostMonitor {
 public:
  HostMonitor(const Plan& plan, Roster& roster, Relay& relay);

  /// From now on a host must have these, beside the program.
  void look_for(std::vector<std::string> files);

  /// Takes how long a launch needed to start its ranks. A host gets twice as long to answer, since ssh may be slow.
  void record_start(double seconds);

  /// Does what is due, without waiting. The answers of `running` hosts are only kept for `find_unfit`.
  void serve(const Allocation& running);

  /// Starts to probe hosts that may be about to cause a fault.
  void suspect(const HostNames& hosts);

  /// Those of `hosts` whose probes have failed since that time. It does not wait.
  HostNames known_unfit(const HostNames& hosts, double since) const;
  /// Like `known_unfit`, but first probes those that have not answered since then. `wait` passes a moment, and
  /// returns whether to keep waiting.
  HostNames find_unfit(const HostNames& hosts, double since, const std::function<bool()>& wait);

  /// A phrase for each host that could have ranks and is not `running`, such as "b cannot be reached".
  std::vector<std::string> describe_absent(const Allocation& running) const;

 private:
  struct Answer {
    std::string problem;
    double seconds = 0;  ///< When it came.
  };

  void follow_hostfile();
  bool has_answered(const std::string& host, double since) const;

  const Plan& plan_;
  Roster& roster_;
  Relay& relay_;
  HostProbes probes_;
  std::map<std::string, Answer> answers_;
  std::pair<HostList, std::string> hostfile_;  ///< As it was last read, or else what is wrong with it.
  bool hostfile_is_steady_ = false;
  double hostfile_read_at_ = 0;
};

}  // namespace lockstep
