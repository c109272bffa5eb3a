#pragma once

#include <string>
#include <vector>

#include "watch/verdict.hpp"

namespace lockstep {

/// What the ranks of one row share. An empty cell shows as a dash.
struct Situation {
  bool innocent = true;
  std::string state;
  std::string step;
  std::string phase;
  std::string collective;
  std::string line;  ///< Of a script. The column is left out if no rank has one.

  auto operator<=>(const Situation&) const = default;
};

struct RankRow {
  Situation situation;
  std::string host;
  int pid = 0;
  std::optional<double> silent_seconds;  ///< 0 if it has answered, and nothing if it was never heard.
};

/// The ranks, grouped by situation, the culprits first. Each line starts with a newline.
std::string write_rank_table(std::span<const RankRow> ranks);
std::string write_rank_table(RankStates states, const Verdict& verdict);

/// Rows of cells, in columns. Each line starts with a newline.
std::string align(const std::vector<std::vector<std::string>>& rows);

/// "ranks 0-2 on a, b". `hosts` has the host of each, or an empty name.
std::string name_ranks(std::span<const int> ranks, std::span<const std::string> hosts);
std::string name_ranks(RankStates states, std::span<const int> ranks);

}  // namespace lockstep
