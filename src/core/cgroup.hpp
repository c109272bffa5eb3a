#pragma once

#include <filesystem>
#include <limits>

namespace lockstep {

/// The tightest limits that a container or a batch system sets on this process; infinite where there is none.
struct CgroupLimits {
  double memory_bytes = std::numeric_limits<double>::infinity();
  double cores = std::numeric_limits<double>::infinity();
};

CgroupLimits read_cgroup_limits(const std::filesystem::path& membership = "/proc/self/cgroup",
                                const std::filesystem::path& mount = "/sys/fs/cgroup");

}  // namespace lockstep
