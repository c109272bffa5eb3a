#include "watch/pinger.hpp"

#include <algorithm>
#include <vector>

namespace lockstep {
namespace {

constexpr std::size_t kNewHostsInARound = 64;
constexpr int kPingsThatShowAFault = 3;  // Fewer may just be lost, or on their way.

}  // namespace

void Pinger::tick(double now, int own_rank, std::span<const int> first_ranks, const std::function<void(int)>& ping) {
  if (now < next_at_ || !std::ranges::binary_search(first_ranks, own_rank)) return;
  next_at_ = now + interval_seconds_;
  for (std::size_t count = 0; count < std::min(first_ranks.size(), kNewHostsInARound); ++count) {
    // Each host begins at another place, so that none is pinged by all at once.
    const int rank = first_ranks[(own_rank + next_host_++) % first_ranks.size()];
    if (rank != own_rank) unanswered_.try_emplace(rank, Unanswered{now});
  }
  for (auto& [rank, unanswered] : unanswered_) {
    ++unanswered.pings;
    ping(rank);
  }
}

void Pinger::rest() {
  unanswered_.clear();
  next_at_ = 0;
}

double Pinger::hear(int rank, double now) {
  const auto entry = unanswered_.extract(rank);
  return entry && entry.mapped().pings >= kPingsThatShowAFault ? now - entry.mapped().since : 0;
}

void Pinger::describe(double now, Status& status) const {
  std::vector<Unreached> all;
  for (const auto& [rank, unanswered] : unanswered_) {
    if (unanswered.pings >= kPingsThatShowAFault) all.push_back({rank, static_cast<float>(now - unanswered.since)});
  }
  std::ranges::partial_sort_copy(all, status.unreached, std::greater<>(), &Unreached::seconds, &Unreached::seconds);
}

}  // namespace lockstep
