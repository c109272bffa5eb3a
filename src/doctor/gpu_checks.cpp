#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "core/text.hpp"
#include "doctor/checks.hpp"

namespace lockstep {
namespace {

std::size_t count_gpus(const SurveyedHost& host, const Survey& survey, std::string Gpu::* id = &Gpu::bus_id) {
  std::set<std::string> ids;
  for (const int rank : host.ranks) {
    for (const Gpu& gpu : survey.ranks[rank].gpu_view.gpus) ids.insert(gpu.*id);
  }
  return ids.size();
}

// The IOMMU and ACS matter only where a GPU talks straight to another, or to a network card.
bool has_peer_traffic(const SurveyedHost& host, const Survey& survey) {
  return count_gpus(host, survey) > (host.facts.rdma_ports.empty() ? 1U : 0U);
}

Finding judge_view(const GpuView& view, bool others_have_gpus) {
  if (!view.error.empty()) {
    return {"gpus", Level::warning, view.error,
            "Run nvidia-smi there. After an update of the driver, reboot; in a container, pass --gpus all."};
  }
  const std::string setting = view.visibility.empty() ? "" : ", with " + view.visibility;
  if (view.gpus.empty()) {
    const bool has_driver = view.driver_version != 0;
    const std::string message = has_driver ? "no GPU is visible" + setting : "no NVIDIA driver";
    if (has_driver && !setting.empty()) {
      return {"gpus", Level::warning, message, "Unset CUDA_VISIBLE_DEVICES, or list GPUs that nvidia-smi -L shows."};
    }
    if (!others_have_gpus) return {"gpus", Level::ok, message};
    return {"gpus", Level::warning, message + ", though other ranks have GPUs",
            "Leave that host out, or train with --device cpu."};
  }
  std::vector<std::string> gpus;
  for (const Gpu& gpu : view.gpus) gpus.push_back(fmt::format("{} at {}", gpu.name, gpu.bus_id));
  return {"gpus", Level::ok,
          fmt::format("{}; driver for CUDA {}.{}{}", fmt::join(gpus, ", "), view.driver_version / 1000,
                      view.driver_version % 1000 / 10, setting)};
}

Finding judge_peer_access(const std::vector<Gpu>& gpus) {
  std::vector<std::string> pairs;
  for (std::size_t i = 0; i < gpus.size(); ++i) {
    for (const int peer : gpus[i].unreachable_peers) pairs.push_back(fmt::format("{} to {}", i, peer));
  }
  if (pairs.empty()) return {"gpus", Level::ok, "peer access between all visible GPUs"};
  return {"gpus", Level::warning,
          fmt::format("no peer access from GPU {}; they copy through the host", format_list(pairs)),
          "Choose GPUs that nvidia-smi topo -p2p r shows as OK, with CUDA_VISIBLE_DEVICES."};
}

}  // namespace

Findings check_gpus(const Survey& survey) {
  const bool any_gpus = std::ranges::any_of(survey.ranks, [](const auto& rank) { return !rank.gpu_view.gpus.empty(); });
  Findings findings;
  for (int index = 0; const SurveyedHost& host : survey.hosts) {
    for (const int rank : host.ranks) {
      const GpuView& view = survey.ranks[rank].gpu_view;
      add_for_host(findings, index, judge_view(view, any_gpus));
      if (view.gpus.size() > 1) add_for_host(findings, index, judge_peer_access(view.gpus));
    }
    const std::size_t gpus = count_gpus(host, survey);
    if (const std::size_t instances = count_gpus(host, survey, &Gpu::uuid);
        gpus < std::min(instances, host.ranks.size())) {
      add_for_host(findings, index,
                   {"gpus", Level::warning,
                    fmt::format("{} ranks see {} MIG instances of {}, and NCCL refuses instances of one GPU",
                                host.ranks.size(), instances, format_count(gpus, "GPU")),
                    "Training works, with its gradients going through the host. Whole GPUs are faster."});
    } else if (gpus > 0 && gpus < host.ranks.size()) {
      add_for_host(findings, index,
                   {"gpus", Level::warning,
                    fmt::format("{} ranks see {} between them, and NCCL refuses ranks that share one",
                                host.ranks.size(), format_count(gpus, "GPU")),
                    "Start one rank for each GPU, or make more GPUs visible."});
    }
    ++index;
  }
  return findings;
}

Findings check_iommu(const Survey& survey) {
  constexpr auto kStates =
      std::to_array({"off", "passes addresses through", "translates addresses", "on, mode unknown"});
  Findings findings;
  for (int index = 0; const SurveyedHost& host : survey.hosts) {
    Finding finding{"iommu", Level::ok, kStates.at(static_cast<std::size_t>(host.facts.iommu))};
    if (host.facts.iommu == Iommu::translating && has_peer_traffic(host, survey)) {
      finding.level = Level::warning;
      finding.message += ", which can slow or hang traffic between GPUs";
      finding.fix = "If NCCL_P2P_DISABLE=1 ends a hang, boot with iommu=pt on the kernel's command line.";
    }
    add_for_host(findings, index++, finding);
  }
  return findings;
}

Findings check_acs(const Survey& survey) {
  Findings findings;
  for (int index = 0; const SurveyedHost& host : survey.hosts) {
    const Acs& acs = host.facts.acs;
    Finding finding{"acs", Level::ok, "no PCIe bridge redirects traffic"};
    std::string fix;
    if (!acs.redirecting_bridges.empty()) {
      finding.message = "traffic between devices goes round by the CPU at " + format_list(acs.redirecting_bridges);
      fix = fmt::format(
          "If NCCL_P2P_DISABLE=1 ends a hang, turn ACS off in the firmware, or as root for each bridge: "
          "setpci -s {} ECAP_ACS+0x6.w=0000. Virtual machines need it on.",
          acs.redirecting_bridges.front());
    } else if (acs.unreadable_bridges > 0) {
      finding.message = fmt::format("unknown, since only root can read it from {}",
                                    format_count(acs.unreadable_bridges, "PCIe bridge"));
      fix = "If GPUs hang, look for ReqRedir+ in sudo lspci -vvv | grep ACSCtl.";
    }
    if (!fix.empty() && has_peer_traffic(host, survey))
      std::tie(finding.level, finding.fix) = std::pair(Level::warning, fix);
    add_for_host(findings, index++, finding);
  }
  return findings;
}

}  // namespace lockstep
