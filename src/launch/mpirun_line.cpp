#include "launch/mpirun_line.hpp"

#include <algorithm>
#include <array>

#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

bool mentions(const Plan& plan, std::initializer_list<std::string_view> parts) {
  const auto has_one = [&](std::string_view text) {
    const std::string lower = lower_case(text);
    return std::ranges::any_of(parts, [&](std::string_view part) { return lower.find(part) != std::string::npos; });
  };
  const auto sets_one = [&](const auto& variable) {
    return variable.first.find("_MCA_") != std::string::npos && has_one(variable.first + ' ' + variable.second);
  };
  return std::ranges::any_of(plan.mpirun_arguments, has_one) || std::ranges::any_of(plan.environment, sets_one);
}

// mpirun reads all of its standard input, wanted or not, which would end a shell's `while read` loop.
bool names_standard_input(std::string_view word) {
  constexpr auto kNames = std::to_array<std::string_view>({"-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0"});
  return std::ranges::count(kNames, word.substr(word.find('=') + 1)) > 0;
}

bool is_forwarded(std::string_view name, bool is_script) {
  const auto starts_with_one = [&](std::initializer_list<std::string_view> prefixes) {
    return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return name.starts_with(prefix); });
  };
  if (name == "LD_LIBRARY_PATH" || starts_with_one({"NCCL_", "OMP_", "CUDA_", "UCX_", "FI_", "LOCKSTEP_"})) return true;
  return is_script && (name == "PATH" || starts_with_one({"PYTHON", "VIRTUAL_ENV", "CONDA_", "TORCH", "PYTORCH_",
                                                          "GLOO_", "MKL_", "TF_", "KERAS_", "JAX_", "XLA_", "MPI4PY_",
                                                          "HF_", "TRANSFORMERS_", "ACCELERATE_", "WANDB_"}));
}

// By name alone, so that no value shows in a list of processes. mpirun refuses -x beside its own list.
void forward_variables(Invocation& call, bool is_script) {
  const auto list = call.environment.find("OMPI_MCA_mca_base_env_list");
  for (const auto& [name, value] : call.environment) {
    if (!is_forwarded(name, is_script)) continue;
    // Slurm sets it on each node, to the GPUs that the job has there.
    if (name == "CUDA_VISIBLE_DEVICES" && call.environment.contains("SLURM_JOB_ID")) continue;
    if (list == call.environment.end()) {
      call.words.insert(call.words.end(), {"-x", name});
    } else {
      list->second += (list->second.empty() ? "" : ";") + name;
    }
  }
}

}  // namespace

Invocation mpirun_line(const Plan& plan, const HostList& placed, int ranks) {
  if (std::ranges::count(plan.command, ":") > 0) {
    refuse("the command has a lone ':', which mpirun would take for the start of another program");
  }
  Invocation call{{plan.mpirun, "-n", std::to_string(ranks)}, plan.environment};
  std::string hosts;
  for (const HostSlots& host : placed) hosts += fmt::format(",{}:{}", host.name, host.slots.value_or(1));
  if (!placed.empty()) call.words.insert(call.words.end(), {"--host", hosts.substr(1)});
  if (!mentions(plan, {"oversubscribe"})) call.words.emplace_back("--oversubscribe");
  // Open MPI 5 would fill the first host's cores, whatever slots it is given.
  const bool user_maps = mentions(plan, {"map-by", "mapping_policy", "mapby", "npernode", "rankfile"});
  const bool by_numa = plan.binds_to_numa_nodes && !user_maps;
  if (by_numa || (!placed.empty() && !user_maps))
    call.words.insert(call.words.end(), {"--map-by", by_numa ? "numa" : "slot"});
  // mpirun would tie a rank, with all its threads, to one core or socket.
  if (!mentions(plan, {"bind-to", "binding_policy", ":pe=", "cpu-set", "cpu-list", "pe-list", "rankfile"}))
    call.words.insert(call.words.end(), {"--bind-to", by_numa ? "numa" : "none"});
  forward_variables(call, plan.is_script);
  call.takes_standard_input = std::ranges::any_of(plan.command, names_standard_input) || mentions(plan, {"-stdin"});
  call.words.insert(call.words.end(), plan.mpirun_arguments.begin(), plan.mpirun_arguments.end());
  call.words.insert(call.words.end(), plan.command.begin(), plan.command.end());

  // Without a tree only this host needs ssh to the others, and an ssh that is still running is one that hangs.
  for (const char* const name : {"OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM",
                                 "OMPI_MCA_plm_rsh_no_tree_spawn", "PRTE_MCA_plm_ssh_no_tree_spawn"}) {
    call.environment.emplace(name, "1");
  }
  for (const char* const name : {"OMPI_MCA_ess_base_forward_signals", "PRTE_MCA_ess_base_forward_signals"}) {
    // SIGURG is `kSignalToEndScripts`, and `kSignalToPause`.
    if (plan.is_script) call.environment[name] = "SIGURG,SIGTSTP,SIGCONT,SIGUSR1";
    call.environment.emplace(name, "SIGURG,SIGTSTP,SIGCONT,SIGUSR1,SIGUSR2,SIGALRM,SIGABRT");
  }
  // A script's MPI_Init is its rank's second use of PMIx, to which the shared-memory stores give no data.
  if (plan.is_script) call.environment.emplace("PMIX_MCA_gds", "hash");
  // mpirun's step would wait for the processors of another: the shell of srun --pty, or an attempt that lost a node.
  if (call.environment.contains("SLURM_JOB_ID")) call.environment.emplace("SLURM_OVERLAP", "1");
  return call;
}

}  // namespace lockstep
