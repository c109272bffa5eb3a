#pragma once

#include <string>

#include "watch/verdict.hpp"

namespace lockstep {

/// The ranks, grouped by state, the culprits first. Each line starts with a newline.
std::string write_rank_table(RankStates states, const Verdict& verdict);

/// The hosts of `ranks`, as far as they are known.
std::string list_hosts(RankStates states, std::span<const int> ranks, std::size_t most);

}  // namespace lockstep
