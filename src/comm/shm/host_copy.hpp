#pragma once

#include "core/memory.hpp"
#include "lockstep/job.hpp"

namespace lockstep {

/// Zeroed memory that the ranks of a host have between them, for what one writes and all then only read.
struct HostCopy {
  Buffer memory;
  bool is_written_here = true;  ///< Otherwise it is mapped read-only.
  std::size_t sharers = 1;
};

/// It is a System V segment, which unlike an MPI window needs no room in /dev/shm, and goes with its last process.
/// Where a host cannot share one, each of its ranks gets memory of its own. All ranks call it together.
HostCopy allocate_host_copy(Job& job, std::size_t bytes);

}  // namespace lockstep
