#include <arpa/inet.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <map>
#include <set>

#include "core/text.hpp"
#include "doctor/checks.hpp"
#include "doctor/probe_plan.hpp"

namespace lockstep {
namespace {

enum class Reach { reached, untried, unreached, duplicate };

/// One address of one host, and what became of the probes to it.
struct Target {
  int host = 0;
  Interface interface;
  Reach reach = Reach::untried;
  bool used_by_mpi = false;
  std::set<int> failed_from;
};

std::string subnet_of(const Interface& one) {
  return fmt::format("{}/{}", format_address(one.address & one.mask), std::popcount(one.mask));
}

bool is_in_subnet(const Interface& one, std::string_view subnet) {
  const std::vector<std::string_view> parts = split(subnet, '/');
  in_addr base{};
  unsigned bits = 0;
  if (parts.size() != 2 || inet_pton(AF_INET, std::string(parts[0]).c_str(), &base) != 1 ||
      std::from_chars(parts[1].data(), parts[1].data() + parts[1].size(), bits).ec != std::errc() || bits > 32) {
    return false;
  }
  return std::uint64_t{one.address ^ ntohl(base.s_addr)} >> (32 - bits) == 0;
}

// Open MPI takes a name whole when it includes, and as a prefix when it excludes.
bool is_used_by_mpi(const Interface& one, const HostFacts& facts) {
  const bool includes = !facts.tcp_include.empty();
  const auto matches = [&](std::string_view entry) {
    return !entry.empty() && (is_in_subnet(one, entry) || (includes ? one.name == entry : one.name.starts_with(entry)));
  };
  return std::ranges::any_of(split(includes ? facts.tcp_include : facts.tcp_exclude, ','), matches) == includes;
}

std::vector<Target> list_targets(const Survey& survey) {
  const std::vector<std::uint32_t> duplicates = addresses_of_several(survey.hosts);
  std::map<std::pair<int, std::uint32_t>, std::set<int>> failures;
  for (const Probe& probe : survey.probes) {
    std::set<int>& from = failures[{probe.to, probe.address}];
    if (!probe.tcp) from.insert(probe.from);
  }
  std::vector<Target> targets;
  for (int index = 0; const SurveyedHost& host : survey.hosts) {
    for (const Interface& one : host.place.interfaces) {
      Target target{index, one, Reach::untried, is_used_by_mpi(one, host.facts)};
      if (std::ranges::binary_search(duplicates, one.address)) {
        target.reach = Reach::duplicate;
      } else if (const auto tried = failures.find({index, one.address}); tried != failures.end()) {
        target.reach = tried->second.empty() ? Reach::reached : Reach::unreached;
        target.failed_from = tried->second;
      }
      targets.push_back(std::move(target));
    }
    ++index;
  }
  return targets;
}

// Open MPI reads anything but a leading letter as a subnet, and a shell must take the name as it is.
bool is_plain(const std::string& name) {
  const auto plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '.' || c == '_' || c == '-'; };
  return std::isalpha(static_cast<unsigned char>(name[0])) != 0 && std::ranges::all_of(name, plain);
}

/// The names that work on every host; or else subnets that work and that cover the hosts; or else nothing.
std::string working_interfaces(const std::vector<Target>& targets, std::size_t host_count) {
  std::map<std::string, std::set<int>> by_name;
  std::map<std::string, std::set<int>> by_subnet;
  std::vector<Interface> doubtful;
  for (const Target& target : targets) {
    if (target.reach != Reach::reached) {
      doubtful.push_back(target.interface);
      continue;
    }
    by_name[target.interface.name].insert(target.host);
    by_subnet[subnet_of(target.interface)].insert(target.host);
  }
  std::vector<std::string> chosen;
  for (const auto& [name, hosts] : by_name) {
    const bool sound = std::ranges::count(doubtful, name, &Interface::name) == 0;
    if (hosts.size() == host_count && sound && is_plain(name)) chosen.push_back(name);
  }
  if (chosen.empty()) {
    std::set<int> covered;
    for (const auto& entry : by_subnet) {
      if (std::ranges::any_of(doubtful, [&](const Interface& one) { return is_in_subnet(one, entry.first); })) continue;
      chosen.push_back(entry.first);
      covered.insert(entry.second.begin(), entry.second.end());
    }
    if (covered.size() < host_count) return {};
  }
  return fmt::format("{}", fmt::join(chosen, ","));
}

std::string fix_for_interfaces(const std::vector<Target>& targets, const Survey& survey) {
  const std::string working = working_interfaces(targets, survey.hosts.size());
  if (working.empty()) {
    return "No interface joins all hosts. Check their links and routes, and let TCP between them through the "
           "firewall, on all ports.";
  }
  return fmt::format("Give mpirun --mca btl_tcp_if_include {} and no btl_tcp_if_exclude.", working);
}

std::string names_of(const std::set<int>& hosts, const Survey& survey) {
  std::vector<std::string> names;
  for (const int host : hosts) names.push_back(survey.hosts[host].name());
  return format_list(names);
}

/// `group` holds targets that have their name, their reach and their use in common.
Finding describe_group(const std::vector<Target>& group, const Survey& survey) {
  std::set<int> hosts;
  std::set<int> failed_from;
  std::vector<std::string> addresses;
  for (const Target& target : group) {
    hosts.insert(target.host);
    failed_from.insert(target.failed_from.begin(), target.failed_from.end());
    const std::string address = format_address(target.interface.address);
    if (addresses.empty() || addresses.back() != address) addresses.push_back(address);
  }
  const Target& first = group.front();
  std::string message = fmt::format("{} ({})", first.interface.name, format_list(addresses));
  if (survey.hosts.size() > 1) {
    const std::array<std::string, 4> reaches{"answers the other hosts", "was not tried",
                                             "does not answer TCP from " + names_of(failed_from, survey),
                                             "has an address that several hosts have"};
    message += fmt::format(" {}; MPI {}", reaches[static_cast<int>(first.reach)],
                           first.used_by_mpi ? "may use it" : "leaves it out");
  }
  return {"interfaces", Level::ok, message, "", {hosts.begin(), hosts.end()}};
}

// Where every host has RDMA, MPI may never open a TCP connection.
Level level_of_tcp_trouble(const Survey& survey) {
  return std::ranges::all_of(survey.hosts, &HostFacts::has_active_rdma, &SurveyedHost::facts) ? Level::warning
                                                                                              : Level::failed;
}

const Interface& interface_tried_by(const Probe& probe, const Survey& survey) {
  return *std::ranges::find(survey.hosts[probe.to].place.interfaces, probe.address, &Interface::address);
}

}  // namespace

Findings check_interfaces(const Survey& survey) {
  const std::vector<Target> targets = list_targets(survey);
  const std::string fix = fix_for_interfaces(targets, survey);
  const Level trouble = level_of_tcp_trouble(survey);

  std::map<std::tuple<std::string, Reach, bool>, std::vector<Target>> groups;
  std::set<int> connected;
  for (const Target& target : targets) {
    groups[{target.interface.name, target.reach, target.used_by_mpi}].push_back(target);
    if (target.used_by_mpi) connected.insert(target.host);
  }
  Findings findings;
  for (const auto& [key, group] : groups) {
    Finding& finding = findings.emplace_back(describe_group(group, survey));
    const bool broken = group.front().reach == Reach::unreached || group.front().reach == Reach::duplicate;
    if (broken && group.front().used_by_mpi) std::tie(finding.level, finding.fix) = std::pair(trouble, fix);
  }
  for (int host = 0; survey.hosts.size() > 1 && host < std::ssize(survey.hosts); ++host) {
    if (connected.contains(host)) continue;
    add_for_host(findings, host, {"interfaces", trouble, "MPI is left with no interface to use", fix});
  }
  return findings;
}

Findings check_packet_sizes(const Survey& survey) {
  const auto drops_large = [](const Probe& probe) { return probe.tcp && !probe.large; };
  const auto stops_mpi = [&](const Probe& probe) {
    return drops_large(probe) && is_used_by_mpi(interface_tried_by(probe, survey), survey.hosts[probe.to].facts);
  };
  auto bad = std::ranges::find_if(survey.probes, stops_mpi);
  if (bad == survey.probes.end()) bad = std::ranges::find_if(survey.probes, drops_large);
  if (bad == survey.probes.end()) return {};
  const std::string subnet = subnet_of(interface_tried_by(*bad, survey));
  const auto back = std::ranges::find_if(survey.probes, [&](const Probe& probe) {
    return probe.from == bad->to && probe.to == bad->from && probe.mtu > 0 &&
           is_in_subnet(interface_tried_by(probe, survey), subnet);
  });
  const std::string& from = survey.hosts[bad->from].place.host;
  const std::string& to = survey.hosts[bad->to].place.host;
  return {{"mtu",
           stops_mpi(*bad) ? level_of_tcp_trouble(survey) : Level::warning,
           fmt::format("small packets pass from {} to {} at {}, and large ones do not; the MTU is {} on {}{}", from, to,
                       format_address(bad->address), bad->mtu, from,
                       back == survey.probes.end() ? "" : fmt::format(" and {} on {}", back->mtu, to)),
           "Give the hosts no larger an MTU than the switches between them have, as in: ip link set eth0 mtu 1500.",
           {bad->from, bad->to},
           FailureKind::network}};
}

Findings check_heartbeats(const Survey& survey) {
  std::map<std::pair<int, int>, bool> pairs;
  for (const Probe& probe : survey.probes) pairs[{probe.to, probe.from}] |= probe.udp;
  std::map<int, std::set<int>> unheard_from;
  for (const auto& [hosts, answered] : pairs) {
    if (!answered) unheard_from[hosts.first].insert(hosts.second);
  }
  if (!pairs.empty() && unheard_from.empty()) return {{"heartbeats", Level::ok, "UDP passes between the hosts"}};
  Findings findings;
  for (const auto& [host, others] : unheard_from) {
    add_for_host(
        findings, host,
        {"heartbeats", Level::warning,
         fmt::format("no answer to UDP from {}, so heartbeats go by TCP, if that passes", names_of(others, survey)),
         "Let UDP between the job's hosts through the firewall, on all ports."});
  }
  return findings;
}

}  // namespace lockstep
