#include "launch/roster.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/text.hpp"

namespace lockstep {
namespace {

// A rank knows its host's own name, which may lack the domain, or be nothing like the one by which it was called.
const std::string& listed_name(const Culprit& culprit, const HostList& placed) {
  for (const HostSlots& host : placed) {
    if (host.name == culprit.host) return host.name;
  }
  const auto has_short_name = [&](const HostSlots& host) {
    return split(host.name, '.')[0] == split(culprit.host, '.')[0];
  };
  if (std::ranges::count_if(placed, has_short_name) == 1) return std::ranges::find_if(placed, has_short_name)->name;
  int ranks_so_far = 0;
  for (const HostSlots& host : placed) {
    if (culprit.rank < (ranks_so_far += *host.slots)) return host.name;
  }
  return placed.back().name;
}

}  // namespace

Roster::Roster(HostList hosts, int ranks, int min_ranks)
    : hosts_(std::move(hosts)), ranks_(ranks), min_ranks_(min_ranks) {
  // A host that states no slots should not be handed the ranks of one that is lost.
  for (const HostSlots& placed : place_ranks(hosts_, ranks)) {
    std::optional<int>& slots = std::ranges::find(hosts_, placed.name, &HostSlots::name)->slots;
    slots = std::max(slots, placed.slots);
  }
}

std::set<std::string> Roster::suspects(std::span<const Culprit> culprits) const {
  const HostList placed = place_ranks(hosts_, ranks_);
  std::set<std::string> names;
  if (placed.empty()) return names;
  for (const Culprit& culprit : culprits) names.insert(listed_name(culprit, placed));
  if (culprits.empty()) {
    for (const HostSlots& host : placed) names.insert(host.name);
  }
  return names;
}

std::vector<std::string> Roster::account_for(std::span<const Culprit> culprits,
                                             const std::set<std::string>& unreachable, bool is_a_link) {
  const std::set<std::string> at_fault = culprits.empty() ? std::set<std::string>() : suspects(culprits);
  std::vector<std::string> news;
  if (is_a_link && at_fault.size() == 2) {
    // If the launcher cannot reach one end, leaving that out mends the link.
    if (!unreachable.empty()) return account_for({}, unreachable);
    const std::string later = *suspects(culprits.last(1)).begin();
    leave_out(later);
    return {
        fmt::format("{} cannot reach {}", later, later == *at_fault.begin() ? *at_fault.rbegin() : *at_fault.begin())};
  }
  for (const std::string& name : unreachable) {
    leave_out(name);
    news.push_back(name + " cannot be reached");
  }
  for (const std::string& name : at_fault) {
    if (unreachable.contains(name) || ++faults_[name] < 2) continue;
    Roster without = *this;
    without.leave_out(name);
    if (without.is_too_small()) continue;
    *this = without;
    news.push_back(name + " was at fault twice");
  }
  return news;
}

void Roster::leave_out(const std::string& name) {
  std::erase_if(hosts_, [&](const HostSlots& host) { return host.name == name; });
  ranks_ = std::min(ranks_, total_slots(hosts_));
}

}  // namespace lockstep
