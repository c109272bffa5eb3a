#pragma once

#include <span>
#include <vector>

namespace lockstep {

/// The physical cores that this process may run on, by numbers that mean the same to every process on the host.
std::vector<int> allowed_cores();

/// Under OMP_PROC_BIND, OpenMP ties a program's first thread to one core as it starts, and its children inherit that.
/// This gives the thread all of its process's cores back.
void undo_openmp_binding();

/// The host's NUMA nodes, if each has cores of its own and this process may run on them all. Otherwise 1.
int whole_numa_nodes();

/// How many threads a rank really has cores for: at least 1. A core counts as a fraction for each of the host's ranks
/// that may use it, and so does the quota of a container. `host_cores` holds each rank's `allowed_cores`.
int share_of_cores(std::span<const int> own_cores, std::span<const std::vector<int>> host_cores, double quota_cores);

/// `share_of_cores` for this process, unless OMP_NUM_THREADS says otherwise.
int default_thread_count(std::span<const std::vector<int>> host_cores);

}  // namespace lockstep
