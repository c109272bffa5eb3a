#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace lockstep {

/// What mpirun, srun or another launcher told this process through its environment.
struct Launch {
  int rank = 0;
  std::optional<int> size;
  std::optional<int> size_on_host;
  bool by_open_mpi_5 = false;  ///< Or a later one.

  bool is_on_one_host() const { return size && size_on_host == size; }
};

/// Nothing if the process was started by hand.
std::optional<Launch> find_launch();

/// How long the launcher leaves a rank between SIGTERM and SIGKILL, at least.
inline double seconds_after_sigterm(const std::optional<Launch>& launch) {
  return launch && launch->by_open_mpi_5 ? 0.25 : 1;
}

bool is_launcher(std::string_view process_name);

/// "orted (process 7)", if the launcher's process that started this one is stopped; else empty.
std::string find_frozen_launcher();

/// Whether Slurm has shut each task in with its own GPU, and what to say of that.
bool launcher_hides_other_gpus();
inline constexpr const char* kHiddenGpus =
    "srun --gpus-per-task hides a host's GPUs from each other, so NCCL's transfers between them fail or are slow";
inline constexpr const char* kHiddenGpusFix = "Use --gpus-per-node, or add --gpu-bind=none.";

/// Set by `lockstep run` to the whole seconds that its earlier attempts have taken.
inline constexpr const char* kElapsedVariable = "LOCKSTEP_ELAPSED";
int seconds_in_earlier_attempts();

/// `lockstep run` sets this to the steps that the last attempt had done when it failed.
inline constexpr const char* kStepsBeforeVariable = "LOCKSTEP_STEPS_BEFORE";
std::optional<std::uint64_t> steps_in_last_attempt();

/// `lockstep run` sets this to the step of the job's newest checkpoint, on whichever hosts that lies, and its folder.
inline constexpr const char* kSavedStepVariable = "LOCKSTEP_SAVED_STEP";
/// 0 for another folder, as of a program that trains several models.
std::uint64_t step_saved_earlier(std::string_view folder);

/// `lockstep run` sets this to its working folder.
inline constexpr const char* kFolderVariable = "LOCKSTEP_FOLDER";

}  // namespace lockstep
