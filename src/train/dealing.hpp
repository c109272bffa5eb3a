#pragma once

#include <functional>
#include <span>
#include <vector>

#include "data/dataset.hpp"
#include "exchange/partition.hpp"

namespace lockstep {

/// Shares out a batch's `rows` so that each part's cost follows its size in `shares`, and returns those of part `own`.
/// It is the greedy rule of the longest processing time first, so every rank finds the same.
std::vector<RowId> deal_by_cost(std::span<const RowId> rows, const std::function<std::size_t(RowId)>& cost_of,
                                const Partition& shares, std::size_t own);

}  // namespace lockstep
