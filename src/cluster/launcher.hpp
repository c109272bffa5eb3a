#pragma once

#include <optional>

namespace lockstep {

/// What mpirun, srun or another launcher told this process through its environment.
struct Launch {
  int rank = 0;
  std::optional<int> size;
  std::optional<int> size_on_host;
  bool by_open_mpi_5 = false;  ///< Or a later one.
};

/// Nothing if the process was started by hand.
std::optional<Launch> find_launch();

/// Whether Slurm has shut each task in with its own GPU, and what to say of that.
bool launcher_hides_other_gpus();
inline constexpr const char* kHiddenGpus =
    "srun --gpus-per-task hides a host's GPUs from each other, so NCCL's transfers between them fail or are slow";
inline constexpr const char* kHiddenGpusFix = "Use --gpus-per-node, or add --gpu-bind=none.";

/// Set by `lockstep run` to the whole seconds that its earlier attempts have taken.
inline constexpr const char* kElapsedVariable = "LOCKSTEP_ELAPSED";
int seconds_in_earlier_attempts();

}  // namespace lockstep
