#include "doctor/survey.hpp"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "backend/cpu/cores.hpp"
#include "cluster/runtime.hpp"
#include "comm/shm/shared_memory.hpp"
#include "core/cgroup.hpp"
#include "core/version.hpp"
#include "doctor/cuda_driver.hpp"
#include "doctor/probe_plan.hpp"
#include "doctor/probes.hpp"
#include "doctor/sysfs.hpp"

namespace lockstep {
namespace {

constexpr double kProbeSeconds = 2;  // TCP repeats a lost first packet after one second.

/// Stands in for the `Job`, which is not yet whole before MPI starts.
class ActivityMonitor final : public Monitor {
 public:
  explicit ActivityMonitor(Activity& activity) : activity_(activity) {}
  void phase(std::string_view name) override { activity_.begin_phase(name, Renewal::by_progress); }
  void progress() override { activity_.advance(); }

 private:
  Activity& activity_;
};

HostFacts look_at_host() {
  const std::filesystem::path sys = "/sys";
  const double quota = read_cgroup_limits().cores;
  const MpiSettings settings;
  return {.cores = count_cores(sys),
          .quota_cores = std::isfinite(quota) ? quota : 0,
          .shm_free_bytes = shm_free_bytes(),
          .tcp_include = settings.text("btl_tcp_if_include").value_or(""),
          .tcp_exclude = settings.text("btl_tcp_if_exclude").value_or(""),
          .rdma_ports = read_rdma_ports(sys),
          .iommu = read_iommu(sys),
          .acs = read_acs(sys)};
}

}  // namespace

Survey take_survey(Runtime& runtime, const AllGather& all_gather) {
  ActivityMonitor monitor(runtime.activity());
  Survey survey;
  monitor.phase("asking the GPU driver");
  const RankFacts own{read_host_interfaces(), std::string(describe_build()), mpi_version(), allowed_cores(),
                      look_at_gpus()};
  monitor.phase("looking at the host");
  for (const std::string& text : all_gather("the survey of ranks", pack(own))) {
    survey.ranks.push_back(unpack<RankFacts>(text));
  }
  survey.hosts = group_by_host(survey.ranks);
  const auto led = std::ranges::find(survey.hosts, runtime.rank(), [](const auto& host) { return host.ranks.front(); });
  const bool leads = led != survey.hosts.end();

  // It lives until every host has handed in its probes.
  std::optional<ProbeResponder> responder;
  HostFacts facts = leads ? look_at_host() : HostFacts{};
  if (leads && survey.hosts.size() > 1) facts.contact = responder.emplace().contact();
  const std::vector<std::string> texts = all_gather("the survey of hosts", leads ? pack(facts) : "-");
  for (SurveyedHost& host : survey.hosts) host.facts = unpack<HostFacts>(texts[host.ranks.front()]);

  monitor.phase("probing the network");
  std::vector<Probe> probes;
  if (responder) {
    probes = plan_probes(survey.hosts, static_cast<int>(led - survey.hosts.begin()));
    run_probes(probes, survey.hosts, kProbeSeconds, monitor);
  }
  for (const std::string& text : all_gather("the network probes", pack(probes))) {
    std::ranges::copy(unpack<std::vector<Probe>>(text), std::back_inserter(survey.probes));
  }
  return survey;
}

}  // namespace lockstep
