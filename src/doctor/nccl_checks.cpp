#include "doctor/nccl_checks.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "cluster/gather.hpp"
#include "cluster/runtime.hpp"
#include "comm/nccl/nccl.hpp"
#include "doctor/nccl_trial.hpp"

namespace lockstep {
namespace {

Finding judge_trials(Job& job, int gpu, const Survey& survey) {
  const NcclTrial first = hold_nccl_trial(job, gpu, {});
  if (first.right()) return {"nccl", Level::ok, fmt::format("an all-reduce came out right, over {}", first.transports)};
  if (!first.error.empty()) {
    return {"nccl",
            Level::failed,
            fmt::format("an all-reduce failed on rank {}: {}", first.error_rank, first.error),
            "Run lockstep-allreduce-bench --device cuda with NCCL_DEBUG=INFO for NCCL's own account.",
            {survey.host_of(first.error_rank)},
            FailureKind::internal};
  }
  const std::string stuck = fmt::format("an all-reduce over {} was stuck", first.transports);
  const NcclTrial second = hold_nccl_trial(job, gpu, {"NCCL_P2P_DISABLE=1"});
  if (second.right()) {
    return {"nccl", Level::failed, fmt::format("{}; NCCL_P2P_DISABLE=1 cures it, over {}", stuck, second.transports),
            "Set NCCL_P2P_DISABLE=1 on all ranks for now, and see the iommu and acs checks for the cause."};
  }
  return {"nccl", Level::failed, stuck + "; NCCL_P2P_DISABLE=1 does not cure it",
          "Name an interface that joins all hosts in NCCL_SOCKET_IFNAME, or try NCCL_IB_DISABLE=1."};
}

}  // namespace

Findings check_nccl(Job& job, const Survey& survey) {
  // The check of the GPUs has already spoken of ranks that have none, or that share one.
  const auto lacks_gpus = [](const RankFacts& rank) { return rank.gpu_view.gpus.empty(); };
  if (job.size() == 1 || std::ranges::any_of(survey.ranks, lacks_gpus)) return {};
  const Host& host = job.runtime().host();
  const std::vector<Gpu>& gpus = survey.ranks[job.rank()].gpu_view.gpus;
  const std::size_t gpu = job.runtime().place_on_host() % gpus.size();
  const char* const host_id = std::getenv("NCCL_HOSTID");
  const std::vector<std::string> places = job.all_gather_text(
      fmt::format("{} {} {}", host.ranks.front(), host_id ? host_id : "", gpus[gpu].bus_id), "comparing the GPUs");
  if (std::set(places.begin(), places.end()).size() < places.size()) return {};

  Findings findings;
  for (int rank = 0; const std::string& problem : job.all_gather_text(why_no_nccl(), "looking for NCCL")) {
    const int place = survey.host_of(rank++);
    if (problem.empty()) continue;
    add_for_host(findings, place,
                 {"nccl", Level::warning, problem, "Install NCCL, or add its folder to LD_LIBRARY_PATH."});
  }
  if (!findings.empty()) return findings;
  const std::vector<std::string> versions = job.all_gather_text(nccl_version(), "comparing NCCL's versions");
  if (const std::set distinct(versions.begin(), versions.end()); distinct.size() > 1) {
    return {{"nccl", Level::warning, fmt::format("the ranks have NCCL {}", fmt::join(distinct, " and ")),
             "Install one version on all hosts. Until then, gradients go through the host."}};
  }
  if (const std::string fault = known_fault_of_nccl(versions.front()); !fault.empty())
    findings.push_back({"nccl", Level::warning, fault, "Until then, gradients go through the host."});
  const bool hidden = launcher_hides_other_gpus() && host.ranks.size() > 1;
  if (!ranks_where(job, hidden, "looking at Slurm's GPUs").empty()) {
    findings.push_back({"nccl", Level::warning, kHiddenGpus, kHiddenGpusFix});
  }
  findings.push_back(judge_trials(job, static_cast<int>(gpu), survey));
  return findings;
}

}  // namespace lockstep
