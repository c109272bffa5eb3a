#include "core/cgroup.hpp"

#include <algorithm>
#include <fstream>
#include <string>

#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr double kNoLimit = std::numeric_limits<double>::infinity();

// "No limit" is spelt "max" in version 2 and -1 in version 1.
double next_limit(std::istream& file) {
  double value = 0;
  return file >> value && value > 0 ? value : kNoLimit;
}

double limit_in(const std::filesystem::path& path) {
  std::ifstream file(path);
  return next_limit(file);
}

void tighten(CgroupLimits& limits, const std::filesystem::path& group) {
  limits.memory_bytes =
      std::min({limits.memory_bytes, limit_in(group / "memory.max"), limit_in(group / "memory.limit_in_bytes")});
  std::ifstream cpu_max(group / "cpu.max");
  if (const double quota = next_limit(cpu_max); quota < kNoLimit) {
    limits.cores = std::min(limits.cores, quota / next_limit(cpu_max));
  }
  if (const double quota = limit_in(group / "cpu.cfs_quota_us"); quota < kNoLimit) {
    limits.cores = std::min(limits.cores, quota / limit_in(group / "cpu.cfs_period_us"));
  }
}

}  // namespace

CgroupLimits read_cgroup_limits(const std::filesystem::path& membership, const std::filesystem::path& mount) {
  CgroupLimits limits;
  std::ifstream lines(membership);
  for (std::string line; std::getline(lines, line);) {
    const auto fields = split(line, ':');  // id : controllers (empty in version 2) : path
    if (fields.size() < 3) continue;
    std::filesystem::path group = mount / fields[1];
    tighten(limits, group);
    const std::filesystem::path path(fields[2].data());  // To the line's end, since a path may hold colons.
    for (const auto& name : path.relative_path()) tighten(limits, group /= name);
  }
  return limits;
}

}  // namespace lockstep
