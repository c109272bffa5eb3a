#include "backend/cpu/cores.hpp"

#include <hwloc.h>
#include <omp.h>

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <memory>
#include <new>
#include <set>

#include "core/cgroup.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

using Topology = std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)>;
using Bitmap = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;

void check(int status, std::string_view call) {
  if (status != 0) throw_error(FailureKind::internal, "{} failed: {}", call, errno_text());
}

Topology load_topology() {
  hwloc_topology_t handle = nullptr;
  check(hwloc_topology_init(&handle), "hwloc_topology_init");
  Topology topology(handle, hwloc_topology_destroy);
  // The whole host, so that ranks in different cgroups see the same cores.
  check(hwloc_topology_set_flags(handle, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED), "hwloc_topology_set_flags");
  check(hwloc_topology_load(handle), "hwloc_topology_load");
  return topology;
}

Bitmap allowed_processors(hwloc_topology_t topology) {
  Bitmap allowed(hwloc_bitmap_alloc(), hwloc_bitmap_free);
  if (!allowed) throw std::bad_alloc();
  check(hwloc_get_cpubind(topology, allowed.get(), HWLOC_CPUBIND_THREAD), "hwloc_get_cpubind");
  // Under OMP_PROC_BIND, OpenMP has already bound this thread to the first of the process's places. Without it,
  // LLVM's runtime still lists a place, which is where the process could run when it started.
  if (omp_get_proc_bind() == omp_proc_bind_false) return allowed;
  // Called once: Clang hoists a repeated call to the top, where it would undo this thread's binding.
  const int places = omp_get_num_places();
  for (int place = 0; place < places; ++place) {
    std::vector<int> processors(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, processors.data());
    for (const int processor : processors) check(hwloc_bitmap_set(allowed.get(), processor), "hwloc_bitmap_set");
  }
  return allowed;
}

}  // namespace

std::vector<int> allowed_cores() {
  const Topology topology = load_topology();
  const Bitmap allowed = allowed_processors(topology.get());
  // A core goes by the system's number for its first hardware thread.
  std::set<int> cores;
  const int depth = hwloc_get_type_or_below_depth(topology.get(), HWLOC_OBJ_CORE);
  for (hwloc_obj_t core = nullptr; (core = hwloc_get_next_obj_by_depth(topology.get(), depth, core)) != nullptr;) {
    if (hwloc_bitmap_intersects(core->cpuset, allowed.get()) != 0) cores.insert(hwloc_bitmap_first(core->cpuset));
  }
  return {cores.begin(), cores.end()};
}

void undo_openmp_binding() {
  if (omp_get_proc_bind() == omp_proc_bind_false) return;
  const Topology topology = load_topology();
  check(hwloc_set_cpubind(topology.get(), allowed_processors(topology.get()).get(), HWLOC_CPUBIND_THREAD),
        "hwloc_set_cpubind");
}

// mpirun would also place ranks on a node of memory alone, which has no cores or those of another.
int whole_numa_nodes() {
  const Topology topology = load_topology();
  const Bitmap allowed = allowed_processors(topology.get());
  if (hwloc_bitmap_isincluded(hwloc_topology_get_topology_cpuset(topology.get()), allowed.get()) == 0) return 1;
  int nodes = 0;
  std::set<int> first_cores;
  for (hwloc_obj_t node = nullptr;
       (node = hwloc_get_next_obj_by_type(topology.get(), HWLOC_OBJ_NUMANODE, node)) != nullptr; ++nodes)
    first_cores.insert(hwloc_bitmap_first(node->cpuset));
  return nodes > 0 && std::ssize(first_cores) == nodes && !first_cores.contains(-1) ? nodes : 1;
}

int share_of_cores(std::span<const int> own_cores, std::span<const std::vector<int>> host_cores, double quota_cores) {
  const auto among = [](auto ranks) { return std::max(1.0, static_cast<double>(ranks)); };
  double share = 0;
  for (const int core : own_cores) {
    share += 1 / among(std::count_if(host_cores.begin(), host_cores.end(), [&](const std::vector<int>& cores) {
               return std::find(cores.begin(), cores.end(), core) != cores.end();
             }));
  }
  constexpr double kRounding = 1e-6;  // So that fractions which add up to just under 2 are not cut down to 1.
  return std::max(1, static_cast<int>(std::min(share, quota_cores / among(host_cores.size())) + kRounding));
}

int default_thread_count(std::span<const std::vector<int>> host_cores) {
  const char* const setting = std::getenv("OMP_NUM_THREADS");
  if (setting == nullptr || trim(setting).empty()) {
    return share_of_cores(allowed_cores(), host_cores, read_cgroup_limits().cores);
  }
  // A list gives a count for each level of nesting, and we use only the outermost.
  const std::uint64_t threads = parse_count(split(setting, ',').front(), "OMP_NUM_THREADS");
  if (threads < 1 || threads > std::numeric_limits<int>::max()) {
    refuse("OMP_NUM_THREADS is {}; set it to the threads that a rank should use, 1 or more, or unset it", setting);
  }
  return static_cast<int>(threads);
}

}  // namespace lockstep
