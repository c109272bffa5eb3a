#include "engine/device.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "backend/cuda/cuda_backend.hpp"
#include "backend/streams.hpp"
#include "cluster/gather.hpp"
#include "cluster/joint_error.hpp"
#include "cluster/runtime.hpp"
#include "core/console.hpp"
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

Precision resolve_gpu_precision(Job& job, const GpuOffer& gpu, Precision wanted) {
  if (wanted == Precision::fp32) return wanted;
  const Trouble lack = compare_problems(job, gpu.has_bf16 ? "" : gpu.name, "looking for bf16");
  if (lack.ranks.empty()) return wanted;
  job.note(fmt::format("computing in fp32, since the {} on {} has no {}", lack.problem, place_of(job, lack),
                       wanted == Precision::tf32 ? "tf32" : "bf16"));
  return Precision::fp32;
}

CudaSettings settings_for(Job& job, const GpuOffer& gpu, Precision wanted) {
  const char* const tuning = std::getenv("LOCKSTEP_GPU_TUNING");
  const char* const profile = std::getenv("LOCKSTEP_GPU_PROFILE");
  if (tuning != nullptr && tuning != std::string_view("on") && tuning != std::string_view("off")) {
    refuse("LOCKSTEP_GPU_TUNING is '{}'; it can be on or off", tuning);
  }
  const auto sharers = std::ranges::count(job.all_gather_text(gpu.id, "sharing out the GPUs"), gpu.id);
  const auto wait = [&job](Request request) {
    job.runtime().wait(request);
    job.progress();
  };
  return {.precision = resolve_gpu_precision(job, gpu, wanted),
          .ranks_on_gpu = static_cast<int>(sharers),
          .wait = wait,
          .tunes = tuning == nullptr || tuning == std::string_view("on"),
          .profile = profile != nullptr && job.rank() == 0 ? profile : "",
          .note = [&job](const std::string& line) { job.note(line); },
          .warn = [&job](const std::string& line) { say(fmt::format("warning: rank {}: {}", job.rank(), line)); }};
}

std::unique_ptr<Backend> open_checked_gpu(Job& job, const GpuOffer& gpu, CudaSettings settings) {
  std::unique_ptr<Backend> backend;
  const auto open_and_check = [&] {
    backend.reset();
    backend = make_cuda_backend(gpu, settings);
    job.runtime().activity().watch_device(backend->streams()->gauge());
    return check_known_step(*backend, settings.precision, settings.wait);
  };
  std::string fault = open_and_check();
  if (!fault.empty() && std::exchange(settings.tunes, false)) {
    const std::string when_tuned = std::exchange(fault, open_and_check());
    if (fault.empty()) settings.warn("dropped all tuning, since in a small training step " + when_tuned);
  }
  const Trouble wrong = compare_problems(job, fault, "comparing the GPUs with the CPU");
  if (wrong.ranks.empty()) return backend;
  throw JointError(FailureKind::internal,
                   fmt::format("a small training step came out wrong on the GPU of {}: {}. Suspect that GPU, its "
                               "driver or cuBLASLt. --device cpu avoids them.",
                               place_of(job, wrong), wrong.problem),
                   wrong.ranks);
}

}  // namespace

std::unique_ptr<Backend> open_gpu(Job& job, const ComputeOptions& options) {
  if (options.device == Device::cpu) return nullptr;
  if (options.reproducible || (options.device == Device::automatic && options.collective == Transport::shm)) {
    note_unused_gpu(job, options.reproducible ? "--reproducible is for CPUs" : "--collective shm is for CPUs");
    return nullptr;
  }

  // Loading the libraries and compiling PTX can take long.
  Runtime& runtime = job.runtime();
  runtime.activity().begin_phase("opening the GPU", Renewal::by_cpu_time);
  const GpuOffer gpu = find_gpu(runtime.place_on_host());
  std::unique_ptr<Backend> backend;
  if (all_have_gpus(job, gpu, options.device)) {
    backend = open_checked_gpu(job, gpu, settings_for(job, gpu, options.precision));
  }
  job.phase("working");
  return backend;
}

void note_unused_gpu(const Job& job, std::string_view reason) {
  if (job.rank() == 0 && has_gpu_driver()) job.note(fmt::format("computing on CPUs, since {}", reason));
}

}  // namespace lockstep
