#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "launch/hosts.hpp"
#include "lockstep/result.hpp"

namespace lockstep {

/// Which hosts a job still runs on, and with how many ranks.
class Roster {
 public:
  Roster(HostList hosts, int ranks, int min_ranks);

  const HostList& hosts() const { return hosts_; }
  int ranks() const { return ranks_; }
  bool is_too_small() const { return ranks_ < min_ranks_; }

  /// The hosts that a failure points to: those of its culprits, or with none, all that ran.
  std::set<std::string> suspects(std::span<const Culprit> culprits) const;

  /// Leaves out the hosts that cannot be reached, and if the job can spare them, those now at fault a second time.
  /// If the culprits are the two ends of a broken link, the later host goes at once.
  /// Slots that were idle take their place. Returns a phrase for each.
  std::vector<std::string> account_for(std::span<const Culprit> culprits, const std::set<std::string>& unreachable,
                                       bool is_a_link = false);

 private:
  void leave_out(const std::string& name);

  HostList hosts_;
  int ranks_;
  int min_ranks_;
  std::map<std::string, int> faults_;
};

}  // namespace lockstep
