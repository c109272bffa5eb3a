#include "exchange/sum_tree.hpp"

#include <algorithm>

namespace lockstep {
namespace {

void cover(Range node, Range run, std::vector<Range>& nodes) {
  if (node.end <= run.begin || node.begin >= run.end || run.empty()) return;
  if (node.begin >= run.begin && node.end <= run.end) return nodes.push_back(node);
  cover(part_of(node, 0, 2), run, nodes);
  cover(part_of(node, 1, 2), run, nodes);
}

std::size_t add_up(Range node, std::span<const Range> addends, std::vector<Addition>& additions) {
  if (const auto addend = std::ranges::find(addends, node); addend != addends.end()) return addend - addends.begin();
  const std::size_t first = add_up(part_of(node, 0, 2), addends, additions);
  const std::size_t second = add_up(part_of(node, 1, 2), addends, additions);
  additions.push_back({first, second});
  return first;
}

}  // namespace

std::vector<Range> nodes_covering(Range run, std::size_t pieces) {
  std::vector<Range> nodes;
  cover({0, pieces}, run, nodes);
  return nodes;
}

std::vector<Addition> additions_for(Range node, std::span<const Range> addends) {
  std::vector<Addition> additions;
  add_up(node, addends, additions);
  return additions;
}

}  // namespace lockstep
