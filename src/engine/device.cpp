#include "engine/device.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "backend/cuda/cuda_backend.hpp"
#include "cluster/gather.hpp"
#include "cluster/joint_error.hpp"
#include "cluster/runtime.hpp"
#include "core/text.hpp"
#include "engine/known_step.hpp"

namespace lockstep {
namespace {

/// "node2 (ranks 2-3)"
std::string place_of(Job& job, const Trouble& trouble) {
  std::vector<std::string> hosts;
  for (const int rank : trouble.ranks) {
    const std::string& host = job.runtime().layout().host_of(rank).name;
    if (std::ranges::find(hosts, host) == hosts.end()) hosts.push_back(host);
  }
  return fmt::format("{} ({})", format_list(hosts), format_ranks(trouble.ranks));
}

bool all_have_gpus(Job& job, const GpuOffer& gpu, Device wanted) {
  const Trouble lack = compare_problems(job, gpu.problem, "choosing the device");
  if (lack.ranks.empty()) return true;
  const std::string reason = fmt::format("there is no GPU to use on {}: {}", place_of(job, lack), lack.problem);
  if (wanted == Device::cuda) {
    throw JointError(FailureKind::input, fmt::format("--device is cuda, but {}. --device cpu needs none.", reason),
                     lack.ranks);
  }
  if (!ranks_where(job, gpu.present, "looking for GPUs").empty()) job.note("computing on CPUs, since " + reason);
  return false;
}

Precision settle_gpu_precision(Job& job, const GpuOffer& gpu, Precision wanted) {
  if (wanted == Precision::fp32) return wanted;
  const Trouble lack = compare_problems(job, gpu.has_bf16 ? "" : gpu.name, "looking for bf16");
  if (lack.ranks.empty()) return wanted;
  job.note(fmt::format("computing in fp32, since the {} on {} has no bf16", lack.problem, place_of(job, lack)));
  return Precision::fp32;
}

void require_known_step(Job& job, Backend& backend, const CudaSettings& settings) {
  const std::string fault = check_known_step(backend, settings.precision, settings.wait);
  const Trouble wrong = compare_problems(job, fault, "comparing the GPUs with the CPU");
  if (wrong.ranks.empty()) return;
  throw JointError(FailureKind::internal,
                   fmt::format("a small training step came out wrong on the GPU of {}: {}. Suspect that GPU, its "
                               "driver or cuBLASLt. --device cpu avoids them.",
                               place_of(job, wrong), wrong.problem),
                   wrong.ranks);
}

}  // namespace

std::unique_ptr<Backend> open_gpu(Job& job, const ComputeOptions& options) {
  if (options.device == Device::cpu || options.reproducible) return nullptr;
  if (options.device == Device::automatic && options.collective == Transport::shm) return nullptr;

  // Loading the libraries and compiling PTX can take long.
  Runtime& runtime = job.runtime();
  runtime.activity().begin_phase("opening the GPU", Renewal::by_cpu_time);
  const GpuOffer gpu = find_gpu(runtime.place_on_host());
  std::unique_ptr<Backend> backend;
  if (all_have_gpus(job, gpu, options.device)) {
    const auto sharers = std::ranges::count(job.all_gather_text(gpu.id, "sharing out the GPUs"), gpu.id);
    const auto wait = [&job, &runtime](Request request) {
      runtime.wait(request);
      job.progress();
    };
    const CudaSettings settings{settle_gpu_precision(job, gpu, options.precision), static_cast<int>(sharers), wait};
    backend = make_cuda_backend(gpu, settings);
    require_known_step(job, *backend, settings);
  }
  job.phase("working");
  return backend;
}

}  // namespace lockstep
