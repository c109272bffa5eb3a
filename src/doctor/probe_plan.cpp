#include "doctor/probe_plan.hpp"

#include <algorithm>

namespace lockstep {
namespace {

constexpr int kNearestHosts = 8;
constexpr std::size_t kMaxAddresses = 16;

}  // namespace

std::vector<SurveyedHost> group_by_host(std::span<const RankFacts> ranks) {
  std::vector<SurveyedHost> hosts;
  for (int rank = 0; const RankFacts& facts : ranks) {
    const auto known = std::ranges::find(hosts, facts.place, &SurveyedHost::place);
    (known != hosts.end() ? *known : hosts.emplace_back(SurveyedHost{facts.place})).ranks.push_back(rank++);
  }
  return hosts;
}

std::vector<std::uint32_t> addresses_of_several(std::span<const SurveyedHost> hosts) {
  std::vector<HostInterfaces> places;
  for (const SurveyedHost& host : hosts) places.push_back({std::to_string(places.size()), host.place.interfaces});
  return duplicate_addresses(places);
}

std::vector<Probe> plan_probes(std::span<const SurveyedHost> hosts, int from) {
  const std::vector<std::uint32_t> duplicates = addresses_of_several(hosts);
  const auto is_near = [&](const Interface& theirs) {
    return std::ranges::any_of(hosts[from].place.interfaces,
                               [&](const auto& ours) { return ours.shares_subnet(theirs); });
  };
  const auto count = static_cast<int>(hosts.size());
  std::vector<Probe> probes;
  for (int distance = 1; distance < count; distance = distance < kNearestHosts ? distance + 1 : 2 * distance) {
    const int to = (from + distance) % count;
    std::vector<Interface> targets = hosts[to].place.interfaces;
    std::erase_if(targets, [&](const Interface& one) { return std::ranges::binary_search(duplicates, one.address); });
    std::stable_partition(targets.begin(), targets.end(), is_near);
    targets.resize(std::min(targets.size(), kMaxAddresses));
    for (const Interface& target : targets) probes.push_back({from, to, target.address});
  }
  return probes;
}

std::vector<std::vector<Link>> plan_links(int hosts) {
  std::vector<std::vector<Link>> rounds(6);
  for (int host = 0; host < (hosts > 2 ? hosts : hosts - 1); ++host) {
    const int next = (host + 1) % hosts;
    const int turn = next == 0 && hosts % 2 == 1 ? 2 : host % 2;
    rounds[2 * turn].push_back({host, next});
    rounds[2 * turn + 1].push_back({next, host});
  }
  std::erase_if(rounds, [](const std::vector<Link>& round) { return round.empty(); });
  return rounds;
}

}  // namespace lockstep
