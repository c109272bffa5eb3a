#pragma once

#include <span>

#include "doctor/facts.hpp"

namespace lockstep {

/// Ranks are on one host if they have its name and its interfaces in common.
std::vector<SurveyedHost> group_by_host(std::span<const RankFacts> ranks);

/// `duplicate_addresses`, even among hosts that have the same name.
std::vector<std::uint32_t> addresses_of_several(std::span<const SurveyedHost> hosts);

/// What host `from` is to try: all other hosts of a small job, and a number that grows with the logarithm of a large
/// one's size. Never an address that several hosts have, since there is no telling who would get the packet.
std::vector<Probe> plan_probes(std::span<const SurveyedHost> hosts, int from);

/// Rounds of links in which no host is twice. Together they join each host to its two neighbours in a ring, both ways.
std::vector<std::vector<Link>> plan_links(int hosts);

}  // namespace lockstep
