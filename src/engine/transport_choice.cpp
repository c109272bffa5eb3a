#include "engine/transport_choice.hpp"

#include <cstdlib>
#include <map>

#include "backend/streams.hpp"
#include "cluster/gather.hpp"
#include "cluster/joint_error.hpp"
#include "cluster/runtime.hpp"
#include "comm/mpi_collective.hpp"
#include "comm/nccl/nccl.hpp"
#include "comm/shm_collective.hpp"
#include "comm/staged_collective.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

Trouble find_shared_devices(Job& job, const std::string& device) {
  const std::vector<std::string> devices = job.all_gather_text(
      fmt::format("{} {}", job.runtime().layout().host_of_rank[job.rank()], device), "comparing the GPUs");
  std::map<std::string, int> users;
  for (const std::string& one : devices) ++users[one];
  std::vector<int> ranks;
  for (int rank = 0; rank < job.size(); ++rank) {
    if (users[devices[rank]] > 1) ranks.push_back(rank);
  }
  if (ranks.empty()) return {};
  return {ranks,
          fmt::format(
              "{} share a GPU, or have MIG instances of one, which NCCL does not allow; start one rank for each GPU",
              format_ranks(ranks))};
}

Trouble find_missing_nccl(Job& job) {
  Trouble lack = compare_problems(job, why_no_nccl(), "looking for NCCL");
  if (!lack.ranks.empty())
    lack.problem = fmt::format("{} cannot load NCCL: {}", format_ranks(lack.ranks), lack.problem);
  return lack;
}

// NCCL does not check this itself, and versions whose protocols differ hang.
Trouble find_other_nccl(Job& job) {
  const std::vector<std::string> versions = job.all_gather_text(nccl_version(), "comparing NCCL's versions");
  std::vector<int> ranks;
  for (int rank = 0; rank < job.size(); ++rank) {
    if (versions[rank] != versions[0]) ranks.push_back(rank);
  }
  if (ranks.empty()) return {};
  return {ranks, fmt::format("rank {} has NCCL {}, and rank 0 has {}", ranks[0], versions[ranks[0]], versions[0])};
}

std::unique_ptr<Collective> make_gpu_collective(Job& job, Backend& backend, Transport transport) {
  if (transport == Transport::shm) refuse("--collective shm is for the CPU; on GPUs use auto, nccl or mpi");
  const bool insists = transport == Transport::nccl;
  if (transport == Transport::mpi || (!insists && job.size() == 1)) return make_staged_collective(job, backend);

  // NCCL takes ranks with different NCCL_HOSTIDs for different hosts, which lets one GPU try it out.
  const char* const host_id = insists ? std::getenv("NCCL_HOSTID") : nullptr;
  Trouble obstacle = find_shared_devices(job, backend.streams()->bus_id() + " " + (host_id ? host_id : ""));
  if (obstacle.ranks.empty()) obstacle = find_missing_nccl(job);
  if (obstacle.ranks.empty()) obstacle = find_other_nccl(job);
  if (obstacle.ranks.empty()) {
    const Trouble fault = compare_problems(job, known_fault_of_nccl(nccl_version()), "looking at NCCL's version");
    if (!insists) obstacle = fault;
    if (insists && !fault.ranks.empty()) job.note("warning: " + fault.problem);
  }
  if (obstacle.ranks.empty()) {
    const bool isolated = launcher_hides_other_gpus() && job.runtime().host().ranks.size() > 1;
    if (!ranks_where(job, isolated, "looking at Slurm's GPUs").empty()) {
      job.note(fmt::format("warning: {}. {}", kHiddenGpus, kHiddenGpusFix));
    }
    return make_nccl_collective(job, backend);
  }
  if (insists) {
    throw JointError(FailureKind::input,
                     fmt::format("--collective nccl cannot work, since {}. --collective mpi can.", obstacle.problem),
                     obstacle.ranks);
  }
  job.note(fmt::format("gradients go through the host, which is slower, since {}", obstacle.problem));
  return make_staged_collective(job, backend);
}

}  // namespace

std::unique_ptr<Collective> make_collective(Job& job, Backend& backend, Transport transport, int threads) {
  if (backend.streams() != nullptr) return make_gpu_collective(job, backend, transport);
  if (transport == Transport::nccl) refuse("--collective nccl is for --device cuda; on the CPU use auto, shm or mpi");
  if (transport == Transport::automatic) transport = job.size() > 1 ? Transport::shm : Transport::mpi;
  return transport == Transport::shm ? make_shm_collective(job, threads) : make_mpi_collective(job);
}

}  // namespace lockstep
