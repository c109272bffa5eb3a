#include <array>
#include <numeric>

#include "backend/cpu/cpu_backend_class.hpp"
#include "backend/cpu/lanes.hpp"

namespace lockstep {
namespace {

// A block is added in float, and blocks in double. Threads take whole groups of blocks, cut by the length alone.
constexpr std::size_t kBlockFloats = 2048;
constexpr std::size_t kMaxGroups = 256;

template <class Function>
double sum_blocks(const float* values, Range range, const Function& function) {
  double total = 0;
  for (std::size_t begin = range.begin; begin < range.end; begin += kBlockFloats) {
    total += sum_lanes({begin, std::min(begin + kBlockFloats, range.end)}, function, values);
  }
  return total;
}

template <class Function>
float sum_groups(const Team& team, std::span<const float> values, const Function& function) {
  const std::size_t groups = std::clamp<std::size_t>(ceil_div(values.size(), kBlockFloats), 1, kMaxGroups);
  std::array<double, kMaxGroups> totals;
  team.run({groups, values.size() / groups}, [&](Range part) {
    for (std::size_t group = part.begin; group < part.end; ++group) {
      totals[group] = sum_blocks(values.data(), part_of({0, values.size()}, group, groups, kBlockFloats), function);
    }
  });
  return static_cast<float>(std::accumulate(totals.begin(), totals.begin() + groups, 0.0));
}

}  // namespace

void CpuBackend::compute(const op::Sum& call) { *call.total = sum_groups(team_, call.values, kUnchanged); }

void CpuBackend::compute(const op::SumOfSquares& call) {
  *call.total = sum_groups(team_, call.values, [](const Lanes& lanes) -> Lanes { return lanes.square(); });
}

}  // namespace lockstep
