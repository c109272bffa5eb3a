#include "watch/launcher.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <cstring>

#include "core/process_status.hpp"

namespace lockstep {
namespace {

struct LauncherVariables {
  const char* rank;
  const char* size;
  bool needs_size;
};

// The innermost launcher comes first, since mpirun may run inside a Slurm job. A batch script has SLURM_PROCID too,
// but only the tasks of srun have a step.
constexpr std::array<LauncherVariables, 4> kLaunchers{{{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", false},
                                                       {"PMI_RANK", "PMI_SIZE", false},
                                                       {"PMIX_RANK", "SLURM_STEP_NUM_TASKS", false},
                                                       {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", true}}};

template <class Number = int>
std::optional<Number> number_in_environment(const char* name) {
  const char* const text = std::getenv(name);
  Number number = 0;
  if (text == nullptr || std::from_chars(text, text + std::strlen(text), number).ec != std::errc()) return {};
  return number;
}

}  // namespace

std::optional<Launch> find_launch() {
  for (const LauncherVariables& names : kLaunchers) {
    const std::optional<int> rank = number_in_environment(names.rank);
    const std::optional<int> size = number_in_environment(names.size);
    if (!rank || (!size && names.needs_size)) continue;
    return Launch{*rank, size, number_in_environment("OMPI_COMM_WORLD_LOCAL_SIZE"),
                  number_in_environment("OMPI_VERSION").value_or(0) >= 5};
  }
  return {};
}

bool is_launcher(std::string_view process_name) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"mpirun", "mpiexec", "orterun", "orted", "prterun", "prted", "slurmstepd", "hydra_pmi_proxy", "pt_elastic"});
  return std::ranges::count(kNames, process_name) > 0;
}

// Scripts may stand in between.
std::string find_frozen_launcher() {
  pid_t process = getppid();
  while (const std::optional<ProcessStatus> status = read_process_status(process)) {
    if (is_launcher(status->name)) {
      return status->is_stopped ? fmt::format("{} (process {})", status->name, process) : "";
    }
    process = status->parent;
  }
  return {};
}

bool launcher_hides_other_gpus() {
  const char* const binding = std::getenv("SLURM_GPU_BIND");
  return std::getenv("SLURM_GPUS_PER_TASK") != nullptr && (binding == nullptr || std::string_view(binding) != "none");
}

int seconds_in_earlier_attempts() { return number_in_environment(kElapsedVariable).value_or(0); }
std::optional<std::uint64_t> steps_in_last_attempt() {
  return number_in_environment<std::uint64_t>(kStepsBeforeVariable);
}

std::uint64_t step_saved_earlier(std::string_view folder) {
  const std::uint64_t step = number_in_environment<std::uint64_t>(kSavedStepVariable).value_or(0);
  return step > 0 && std::getenv(kSavedStepVariable) == fmt::format("{} {}", step, folder) ? step : 0;
}

}  // namespace lockstep
