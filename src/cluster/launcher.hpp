#pragma once

#include <optional>

namespace lockstep {

/// What mpirun, srun or another launcher told this process through its environment.
struct Launch {
  int rank = 0;
  std::optional<int> size;
  std::optional<int> size_on_host;
};

/// Nothing if the process was started by hand.
std::optional<Launch> find_launch();

}  // namespace lockstep
