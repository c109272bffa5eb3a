#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "comm/shm/shared_memory.hpp"
#include "core/text.hpp"
#include "doctor/checks.hpp"

namespace lockstep {
namespace {

constexpr std::uint64_t kAmpleShmBytes = 1 << 30;

std::string describe_binding(const SurveyedHost& host, const Survey& survey) {
  std::set<std::vector<int>> bindings;
  std::set<std::size_t> sizes;
  for (const int rank : host.ranks) {
    bindings.insert(survey.ranks[rank].cores);
    sizes.insert(survey.ranks[rank].cores.size());
  }
  if (bindings.size() == 1 && std::ssize(*bindings.begin()) >= host.facts.cores) return "not bound";
  const std::string minimum = sizes.size() > 1 ? fmt::format("{} to ", *sizes.begin()) : "";
  return fmt::format("bound to {}{} each", minimum, format_count(*sizes.rbegin(), "core"));
}

Finding judge_cores(const SurveyedHost& host, const Survey& survey) {
  std::set<int> cores;
  for (const int rank : host.ranks) cores.insert(survey.ranks[rank].cores.begin(), survey.ranks[rank].cores.end());
  const auto usable = static_cast<int>(cores.size());
  const int present = std::max(usable, host.facts.cores);
  const auto ranks = static_cast<int>(host.ranks.size());
  const double quota = host.facts.quota_cores;
  std::string message = fmt::format("{} on {} of {}, {}", format_count(ranks, "rank"), usable,
                                    format_count(present, "core"), describe_binding(host, survey));
  if (quota > 0) message += fmt::format(", with a CPU quota of {:g}", quota);
  const auto warn = [&](const char* harm, const char* fix) {
    return Finding{"cores", Level::warning, message + harm, fix};
  };
  if (ranks > present || (quota > 0 && ranks > quota)) {
    return warn("; ranks that take turns keep all others waiting", "Start fewer ranks there, or ask for more cores.");
  }
  constexpr const char* kUnbind = "Give mpirun --bind-to none, or ask the batch system for more cores.";
  if (ranks > usable) return warn("; ranks that take turns keep all others waiting", kUnbind);
  if (2 * usable <= present && (quota == 0 || usable < quota)) return warn("; the other cores stay idle", kUnbind);
  return {"cores", Level::ok, message};
}

}  // namespace

Findings check_roll_call(const Survey& survey) {
  Findings findings{
      {"roll call", Level::ok,
       fmt::format("{} on {}", format_count(survey.ranks.size(), "rank"), format_count(survey.hosts.size(), "host"))}};
  std::set<std::string> names;
  for (int index = 0; const SurveyedHost& host : survey.hosts) {
    if (!names.insert(host.name()).second) {
      add_for_host(findings, index,
                   {"roll call", Level::warning, "another host has the same name, so MPI may take the two for one",
                    "Give each host a name of its own."});
    }
    ++index;
  }
  return findings;
}

Findings check_versions(const Survey& survey) {
  std::map<std::string, std::vector<int>> ranks_with;
  std::vector<std::string> versions;
  for (const RankFacts& rank : survey.ranks) {
    versions.push_back(fmt::format("lockstep {}, {}", rank.build, rank.mpi));
    ranks_with[versions.back()].push_back(static_cast<int>(versions.size()) - 1);
  }
  const auto weight = [](const auto& entry) { return std::pair(entry.second.size(), -entry.second.front()); };
  const std::string& commonest = std::ranges::max_element(ranks_with, {}, weight)->first;
  Findings findings;
  for (int index = 0; const SurveyedHost& host : survey.hosts) {
    for (const int rank : host.ranks) {
      const std::string& own = versions[rank];
      add_for_host(findings, index,
                   own == commonest
                       ? Finding{"versions", Level::ok, own}
                       : Finding{"versions",
                                 Level::failed,
                                 fmt::format("{} on {}, unlike the others", own, format_ranks(ranks_with[own])),
                                 "Install the same lockstep and the same MPI on every host.",
                                 {},
                                 FailureKind::mismatch});
    }
    ++index;
  }
  return findings;
}

Findings check_cores(const Survey& survey) {
  Findings findings;
  for (int index = 0; const SurveyedHost& host : survey.hosts)
    add_for_host(findings, index++, judge_cores(host, survey));
  return findings;
}

Findings check_shared_memory(const Survey& survey) {
  Findings findings;
  for (int index = 0; const SurveyedHost& host : survey.hosts) {
    const std::uint64_t room = host.facts.shm_free_bytes;
    const std::uint64_t needed = host.ranks.size() * kMpiShmBytesPerRank;
    Finding finding{"/dev/shm", Level::ok, format_bytes(static_cast<double>(room)) + " free"};
    if (host.ranks.size() > 1 && room < std::max(needed, kAmpleShmBytes)) {
      finding.level = room < needed ? Level::failed : Level::warning;
      finding.kind = FailureKind::storage;
      finding.message += room < needed ? fmt::format(", but MPI alone needs {} for {} ranks",
                                                     format_bytes(static_cast<double>(needed)), host.ranks.size())
                                       : ", which may be too little for the buffers that a host's ranks share";
      finding.fix = "Enlarge it: docker run --shm-size=4g, or as root mount -o remount,size=4g /dev/shm.";
    }
    add_for_host(findings, index++, finding);
  }
  return findings;
}

Findings check_rdma(const Survey& survey) {
  const bool some_are = std::ranges::any_of(survey.hosts, &HostFacts::has_active_rdma, &SurveyedHost::facts);
  Findings findings;
  for (int index = 0; const SurveyedHost& host : survey.hosts) {
    std::vector<std::string> ports;
    for (const RdmaPort& port : host.facts.rdma_ports) {
      ports.push_back(fmt::format("{} {} ({}, {})", port.name, port.state, port.link_layer, port.rate));
    }
    Finding finding{"rdma", Level::ok, ports.empty() ? "no ports" : format_list(ports, ports.size())};
    if (survey.hosts.size() > 1 && !host.facts.has_active_rdma() && (some_are || !ports.empty())) {
      finding.level = Level::warning;
      finding.message += some_are ? "; other hosts have an active port" : "; none is active";
      finding.fix =
          "Check the cable, the driver and the subnet manager with ibstat, or use TCP everywhere: "
          "mpirun --mca pml ob1 --mca btl self,vader,tcp.";
    }
    add_for_host(findings, index++, finding);
  }
  return findings;
}

}  // namespace lockstep
