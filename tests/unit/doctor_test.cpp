#include <fmt/format.h>
#include <gmock/gmock.h>
#include <netinet/in.h>

#include <algorithm>
#include <set>

#include "doctor/checks.hpp"
#include "doctor/probe_plan.hpp"
#include "doctor/probes.hpp"
#include "doctor/sysfs.hpp"
#include "support/helpers.hpp"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::uint32_t kCluster = 0x0A000000;  // 10.0.0.0
constexpr std::uint32_t kOther = 0xAC110000;    // 172.17.0.0
constexpr std::uint32_t kMask = 0xFFFF0000;

Survey sound_hosts(int count, int ranks_each = 1) {
  Survey survey;
  for (int rank = 0; rank < count * ranks_each; ++rank) {
    const int number = rank / ranks_each + 1;
    survey.ranks.push_back(
        {{fmt::format("h{}", number), {{"eth0", kCluster + number, kMask}}}, "1", "MPI", {rank % ranks_each}});
  }
  survey.hosts = group_by_host(survey.ranks);
  for (SurveyedHost& host : survey.hosts) host.facts = {.cores = ranks_each, .shm_free_bytes = 1ULL << 32};
  return survey;
}

/// As if only the cluster's own subnet were wired.
Survey probed(Survey survey) {
  for (int host = 0; host < std::ssize(survey.hosts); ++host) {
    for (Probe probe : plan_probes(survey.hosts, host)) {
      probe.tcp = probe.udp = (probe.address & kMask) == kCluster;
      survey.probes.push_back(probe);
    }
  }
  return survey;
}

Survey with_unconnected_bridges(int count) {
  Survey survey = sound_hosts(count);
  for (int i = 0; i < count; ++i) survey.hosts[i].place.interfaces.push_back({"br0", kOther + i + 1, kMask});
  return survey;
}

Findings troubles(Findings findings) {
  std::erase_if(findings, [](const Finding& one) { return one.level == Level::ok; });
  return findings;
}

Finding the_trouble(const Findings& findings) {
  const Findings found = troubles(findings);
  EXPECT_EQ(found.size(), 1);
  EXPECT_NE(found.at(0).fix, "");
  return found.at(0);
}

TEST(Doctor, AWrongMtuFailsOnlyOnAnInterfaceThatMpiUses) {
  Survey survey = probed(with_unconnected_bridges(2));
  for (Probe& probe : survey.probes) {
    probe.large = probe.tcp;
    probe.mtu = probe.tcp ? 1500 : 9000;
    probe.tcp = true;
  }
  const Finding used = the_trouble(check_packet_sizes(survey));
  EXPECT_EQ(used.level, Level::failed);
  EXPECT_THAT(used.message, HasSubstr("the MTU is 9000 on h1 and 9000 on h2"));
  for (SurveyedHost& host : survey.hosts) host.facts.tcp_include = "eth0";
  EXPECT_EQ(the_trouble(check_packet_sizes(survey)).level, Level::warning);
}

TEST(Doctor, FindsNothingOnSoundHosts) {
  const Survey survey = probed(sound_hosts(3, 2));
  for (const auto check : {check_roll_call, check_versions, check_cores, check_shared_memory, check_interfaces,
                           check_heartbeats, check_rdma, check_gpus, check_iommu, check_acs}) {
    const Findings findings = check(survey);
    ASSERT_EQ(findings.size(), 1);
    EXPECT_EQ(findings[0].level, Level::ok) << findings[0].message;
  }
}

TEST(Doctor, BlamesTheRarerVersion) {
  Survey survey = sound_hosts(3);
  survey.ranks[0].mpi = "another";
  const Finding finding = the_trouble(check_versions(survey));
  EXPECT_EQ(finding.kind, FailureKind::mismatch);
  EXPECT_THAT(finding.hosts, ElementsAre(0));
}

TEST(Doctor, JudgesCores) {
  Survey survey = sound_hosts(1, 2);
  survey.hosts[0].facts.cores = 16;
  EXPECT_EQ(the_trouble(check_cores(survey)).message,
            "2 ranks on 2 of 16 cores, bound to 1 core each; the other cores stay idle");
  survey.hosts[0].facts.quota_cores = 2;
  EXPECT_TRUE(troubles(check_cores(survey)).empty());
  survey.ranks[1].cores = {0};
  EXPECT_THAT(the_trouble(check_cores(survey)).fix, HasSubstr("--bind-to none"));
  survey.hosts[0].facts.quota_cores = 1;
  EXPECT_THAT(the_trouble(check_cores(survey)).fix, HasSubstr("fewer ranks"));
}

TEST(Doctor, ABrokenInterfaceFailsOnlyIfMpiMayUseIt) {
  const auto fails = [](const char* include, const char* exclude) {
    Survey survey = with_unconnected_bridges(2);
    for (SurveyedHost& host : survey.hosts) host.facts = {.tcp_include = include, .tcp_exclude = exclude};
    return !troubles(check_interfaces(probed(survey))).empty();
  };
  EXPECT_TRUE(fails("", "127.0.0.1/8,sppp"));
  EXPECT_TRUE(fails("eth0,br0", ""));
  EXPECT_TRUE(fails("0.0.0.0/0", ""));
  EXPECT_TRUE(fails("eth", ""));
  EXPECT_TRUE(fails("10.0.0.0/99", ""));
  EXPECT_FALSE(fails("eth0", ""));
  EXPECT_FALSE(fails("10.0.0.0/8", ""));
  EXPECT_FALSE(fails("", "br"));
  EXPECT_FALSE(fails("", "lo,172.16.0.0/12"));
}

TEST(Doctor, GivesASubnetWhereNoNameWillDo) {
  Survey survey = with_unconnected_bridges(3);
  survey.hosts[1].place.interfaces[0].name = "ens5";
  EXPECT_THAT(the_trouble(check_interfaces(probed(survey))).fix, HasSubstr("btl_tcp_if_include 10.0.0.0/16 "));
  for (SurveyedHost& host : survey.hosts) host.place.interfaces[0].name = "a;b";
  EXPECT_THAT(the_trouble(check_interfaces(probed(survey))).fix, HasSubstr("btl_tcp_if_include 10.0.0.0/16 "));
  survey.hosts[1].place.interfaces.erase(survey.hosts[1].place.interfaces.begin());
  EXPECT_THAT(the_trouble(check_interfaces(probed(survey))).fix, HasSubstr("No interface joins all hosts"));
}

TEST(Doctor, KnowsOfRdma) {
  Survey survey = probed(with_unconnected_bridges(2));
  for (SurveyedHost& host : survey.hosts) host.facts.rdma_ports = {{"mlx5_0:1", "ACTIVE"}, {"mlx5_1:1", "DOWN"}};
  EXPECT_TRUE(troubles(check_rdma(survey)).empty());
  EXPECT_EQ(the_trouble(check_interfaces(survey)).level, Level::warning);
  survey.hosts[1].facts.rdma_ports[0].state = "INIT";
  EXPECT_THAT(the_trouble(check_rdma(survey)).hosts, ElementsAre(1));
  EXPECT_EQ(the_trouble(check_interfaces(survey)).level, Level::failed);
}

TEST(Doctor, MindsTheIommuAndAcsOnlyWithSeveralGpus) {
  Survey survey = sound_hosts(1);
  survey.hosts[0].facts = {.iommu = Iommu::translating, .acs{{"0000:17:00.0"}}};
  survey.ranks[0].gpu_view.gpus = {{"A", "1"}};
  EXPECT_TRUE(troubles(check_iommu(survey)).empty() && troubles(check_acs(survey)).empty());
  survey.ranks[0].gpu_view.gpus.push_back({"A", "2"});
  EXPECT_THAT(the_trouble(check_iommu(survey)).fix, HasSubstr("iommu=pt"));
  EXPECT_THAT(the_trouble(check_acs(survey)).fix, HasSubstr("setpci -s 0000:17:00.0"));
}

TEST(Doctor, MarksTheSlowHostAndNotItsNeighbours) {
  for (const Link slow : {Link{0, 0, 20e-6, 1e8}, Link{0, 0, 5e-3, 1e9}}) {
    std::vector<Link> links;
    for (const auto& round : plan_links(5)) {
      for (const Link& link : round) {
        const Link speed = link.from == 3 || link.to == 3 ? slow : Link{0, 0, 20e-6, 1e9};
        links.push_back({link.from, link.to, speed.latency_seconds, speed.bytes_per_second});
      }
    }
    const Findings found = troubles(check_links(links, sound_hosts(5)));
    ASSERT_EQ(found.size(), 5);
    EXPECT_THAT(found[0].hosts, ElementsAre(3));
  }
}

TEST(Doctor, NoHostIsTwiceInARoundOfLinks) {
  for (int hosts = 1; hosts < 9; ++hosts) {
    std::set<std::pair<int, int>> links;
    for (const auto& round : plan_links(hosts)) {
      std::set<int> busy;
      for (const Link& link : round) {
        EXPECT_TRUE(busy.insert(link.from).second && busy.insert(link.to).second);
        EXPECT_TRUE(links.emplace(link.from, link.to).second);
      }
    }
    EXPECT_EQ(links.size(), hosts > 2 ? 2 * hosts : 2 * (hosts - 1));
  }
}

TEST(Doctor, NeverPlansAProbeOfADuplicateAddress) {
  Survey survey = sound_hosts(3);
  for (const int host : {1, 2}) survey.hosts[host].place.interfaces.push_back({"docker0", kOther + 1, kMask});
  survey.hosts[2].place.host = "h2";
  EXPECT_THAT(the_trouble(check_roll_call(survey)).hosts, ElementsAre(2));
  const std::vector<Probe> probes = plan_probes(survey.hosts, 0);
  ASSERT_EQ(probes.size(), 2);
  for (const Probe& probe : probes) EXPECT_EQ(probe.address, kCluster + probe.to + 1);
}

TEST(Doctor, StaysBriefOnAThousandHosts) {
  Survey survey = with_unconnected_bridges(1000);
  for (const Probe& plan : plan_probes(survey.hosts, 0)) {
    const bool wired = (plan.address & kMask) == kCluster;
    for (int host = 0; host < 1000; ++host) {
      const int to = (host + plan.to) % 1000;
      survey.probes.push_back({host, to, (plan.address & kMask) + to + 1, wired, false});
    }
  }
  EXPECT_EQ(survey.probes.size(), 1000 * 14 * 2);
  const std::string text =
      describe_findings(check_interfaces(survey), survey) + describe_findings(check_heartbeats(survey), survey);
  EXPECT_THAT(text, HasSubstr("btl_tcp_if_include eth0 "));
  EXPECT_LT(text.size(), 4000);
}

TEST(Doctor, AProbeCountsOnlyWithBothSecrets) {
  const ProbeResponder responder(INADDR_LOOPBACK);
  std::vector<SurveyedHost> hosts(3, {.facts{.contact = responder.contact()}});
  hosts[1].facts.contact.question[0] ^= 1;
  hosts[2].facts.contact.answer[1] ^= 1;
  std::vector<Probe> probes{{0, 0, INADDR_LOOPBACK}, {0, 1, INADDR_LOOPBACK}, {0, 2, INADDR_LOOPBACK}};
  RecordingMonitor monitor;
  run_probes(probes, hosts, 1, monitor);
  for (const Probe& probe : probes) {
    EXPECT_EQ(probe.tcp, probe.to == 0);
    EXPECT_EQ(probe.udp, probe.to == 0);
  }
}

TEST(Doctor, FactsFromAnotherVersionAreAMismatch) {
  expect_error(FailureKind::mismatch, [] { unpack<RankFacts>("{}"); }, "different versions");
}

TEST(Sysfs, ReadsCoresAndRdmaPorts) {
  const ScratchFolder sys;
  EXPECT_TRUE(read_rdma_ports(sys / "").empty());
  sys.write("class/infiniband/mlx5_0/ports/1/state", "4: ACTIVE\n");
  sys.write("class/infiniband/mlx5_0/ports/1/link_layer", "InfiniBand\n");
  sys.write("class/infiniband/mlx5_0/ports/1/rate", "200 Gb/sec (4X HDR)\n");
  sys.write("class/infiniband/mlx5_0/ports/2/state", "1: DOWN\n");
  EXPECT_THAT(read_rdma_ports(sys / ""),
              ElementsAre(testing::FieldsAre("mlx5_0:1", "ACTIVE", "InfiniBand", "200 Gb/sec (4X HDR)"),
                          testing::FieldsAre("mlx5_0:2", "DOWN", "", "")));
  for (int cpu = 0; cpu < 4; ++cpu) {
    sys.write(fmt::format("devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu), cpu % 2 ? "1,3\n" : "0,2\n");
  }
  sys.write("devices/system/cpu/online", "0-3\n");
  EXPECT_EQ(count_cores(sys / ""), 2);
}

TEST(Sysfs, ReadsTheIommu) {
  const ScratchFolder sys;
  EXPECT_EQ(read_iommu(sys / ""), Iommu::off);
  sys.write("kernel/iommu_groups/0/type", "identity\n");
  EXPECT_EQ(read_iommu(sys / ""), Iommu::passthrough);
  sys.write("kernel/iommu_groups/1/reserved_regions", "");
  EXPECT_EQ(read_iommu(sys / ""), Iommu::unknown);
  sys.write("kernel/iommu_groups/2/type", "DMA-FQ\n");
  EXPECT_EQ(read_iommu(sys / ""), Iommu::translating);
}

TEST(Sysfs, ReadsAcs) {
  const ScratchFolder sys;
  const auto add = [&](std::string_view name, const char* device_class, char control, char next, std::size_t size) {
    std::string config(4096, '\0');
    config.replace(0x100, 4, {'\x01', '\0', '\x01', next});  // Error reporting, and then what is at 16 * next.
    config.replace(0x140, 8, {'\x0D', '\0', '\x01', '\0', '\x1F', '\0', control, '\0'});
    sys.write(fmt::format("bus/pci/devices/{}/class", name), device_class);
    sys.write(fmt::format("bus/pci/devices/{}/config", name), config.substr(0, size));
  };
  add("on", "0x060400\n", 0x1D, 0x14, 4096);
  add("off", "0x060400\n", 0, 0x14, 4096);
  add("loop", "0x060400\n", 0x1D, 0x10, 4096);
  add("conventional", "0x060400\n", 0x1D, 0x14, 256);
  add("unprivileged", "0x060400\n", 0x1D, 0x14, 64);
  add("gpu", "0x030200\n", 0x1D, 0x14, 4096);
  EXPECT_THAT(read_acs(sys / ""), testing::FieldsAre(ElementsAre("on"), 1));
}

}  // namespace
}  // namespace lockstep
