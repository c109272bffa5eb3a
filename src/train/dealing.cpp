#include "train/dealing.hpp"

#include <algorithm>

namespace lockstep {

std::vector<RowId> deal_by_cost(std::span<const RowId> rows, const std::function<std::size_t(RowId)>& cost_of,
                                const Partition& shares, std::size_t own) {
  std::vector<std::pair<std::size_t, RowId>> by_cost;
  for (const RowId row : rows) by_cost.emplace_back(cost_of(row), row);
  std::ranges::sort(by_cost, std::greater());
  // Of parts that tie, the even ones win from the front, and then the odd ones from the back. With a row in each, the
  // costliest then lies beside the cheapest, and a rank that computes a run of parts still gets an even share.
  const std::size_t parts = shares.ranks();
  std::vector<std::size_t> order;
  for (std::size_t part = 0; part < parts; part += 2) order.push_back(part);
  for (std::size_t pair = parts / 2; pair > 0; --pair) order.push_back(2 * pair - 1);

  std::vector<std::size_t> loads(parts);
  std::vector<RowId> dealt;
  for (const auto& [cost, row] : by_cost) {
    const std::size_t part = std::ranges::min(order, [&, cost = cost](std::size_t one, std::size_t other) {
      return (loads[one] + cost) * shares.of(other).size() < (loads[other] + cost) * shares.of(one).size();
    });
    loads[part] += cost;
    if (part == own) dealt.push_back(row);
  }
  return dealt;
}

}  // namespace lockstep
