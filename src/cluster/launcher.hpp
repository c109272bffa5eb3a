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

/// Set by `lockstep run` to the whole seconds that its earlier attempts have taken.
inline constexpr const char* kElapsedVariable = "LOCKSTEP_ELAPSED";
int seconds_in_earlier_attempts();

}  // namespace lockstep
