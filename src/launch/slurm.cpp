#include "launch/slurm.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::string_view kNodes = "SLURM_JOB_NODELIST";
constexpr std::string_view kTasks = "SLURM_TASKS_PER_NODE";

void expand(const std::string& pattern, HostList& hosts) {
  const std::size_t open = pattern.find('[');
  if (open == std::string::npos) return hosts.push_back({pattern, {}});
  const std::size_t close = pattern.find(']', open);
  if (close == std::string::npos) refuse("{} lacks a ] in '{}'; give --hosts", kNodes, pattern);
  for (const std::string_view range : split(std::string_view(pattern).substr(open + 1, close - open - 1), ',')) {
    const std::vector<std::string_view> ends = split(range, '-');
    const std::uint64_t last = parse_count(ends.back(), kNodes);
    for (std::uint64_t number = parse_count(ends[0], kNodes); number <= last; ++number) {
      if (hosts.size() >= kMaxRanks) refuse("{} names too many hosts; give --hosts", kNodes);
      expand(fmt::format("{}{:0{}}{}", pattern.substr(0, open), number, ends[0].size(), pattern.substr(close + 1)),
             hosts);
    }
  }
}

HostList expand_all(std::string_view nodes) {
  HostList hosts;
  while (!nodes.empty()) {
    std::size_t end = 0;
    for (bool in_brackets = false; end < nodes.size() && (in_brackets || nodes[end] != ','); ++end) {
      in_brackets = nodes[end] == '[' || (in_brackets && nodes[end] != ']');
    }
    expand(std::string(nodes.substr(0, end)), hosts);
    nodes.remove_prefix(std::min(end + 1, nodes.size()));
  }
  return hosts;
}

}  // namespace

HostList slurm_hosts(std::string_view nodes, std::string_view tasks, int ranks) {
  HostList hosts = expand_all(nodes);
  if (tasks.empty()) return hosts;
  HostList counted = hosts;
  auto host = counted.begin();
  for (const std::string_view run : split(tasks, ',')) {
    const std::vector<std::string_view> parts = split(split(run, ')')[0], 'x');
    const auto slots = std::min<std::uint64_t>(parse_count(split(parts[0], '(')[0], kTasks), kMaxRanks);
    std::uint64_t repeats = parts.size() > 1 ? parse_count(parts[1], kTasks) : 1;
    for (; repeats > 0 && host != counted.end(); --repeats) (host++)->slots = static_cast<int>(slots);
  }
  return total_slots(counted) >= ranks ? counted : hosts;
}

}  // namespace lockstep
