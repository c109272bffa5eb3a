#pragma once

#include <string>

#include "watch/verdict.hpp"

namespace lockstep {

/// The ranks, grouped by state, the culprits first. Each line starts with a newline.
std::string write_rank_table(RankStates states, const Verdict& verdict);

/// Rows of cells, in columns. Each line starts with a newline.
std::string align(const std::vector<std::vector<std::string>>& rows);

/// "ranks 0-2 on a, b"
std::string name_ranks(RankStates states, std::span<const int> ranks);

}  // namespace lockstep
