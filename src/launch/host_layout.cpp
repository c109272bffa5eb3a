#include "launch/host_layout.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>

#include "backend/cpu/cores.hpp"
#include "backend/cuda/cuda_backend.hpp"
#include "core/error.hpp"

namespace lockstep {
namespace {

// In a child, since the driver starts threads, and may hang.
int count_gpus() {
  constexpr unsigned kMaxSeconds = 60;
  constexpr int kMaxExitCode = 255;
  const pid_t child = fork();
  require_call(child >= 0, "fork to count the GPUs");
  if (child == 0) {
    alarm(kMaxSeconds);
    _exit(std::min(find_gpu(0).visible, kMaxExitCode));
  }
  int status = 0;
  require_call(waitpid(child, &status, 0) == child, "count the GPUs");
  if (!WIFEXITED(status)) refuse("NVIDIA's driver did not say how many GPUs there are; give -n, or --device cpu");
  return WEXITSTATUS(status);
}

}  // namespace

HostLayout choose_host_layout(bool may_use_gpus) {
  if (const int gpus = may_use_gpus ? count_gpus() : 0; gpus > 0) return {gpus};
  const int nodes = whole_numa_nodes();
  return {nodes, nodes > 1};
}

}  // namespace lockstep
