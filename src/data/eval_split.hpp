#pragma once

#include <cstdint>
#include <memory>

#include "data/labels.hpp"

namespace lockstep {

struct SplitData {
  std::unique_ptr<Dataset> training;
  std::unique_ptr<Dataset> held_out;  ///< Null if nothing is.
  std::vector<std::string> notes;
};

struct SplitRule {
  double share = 0;  ///< Of the rows, and as nearly as may be of each class.
  std::uint64_t seed = 0;
  std::size_t shard = 0;      ///< The one that this rank holds; 0 without shards.
  bool fits_encoding = true;  ///< To the rows that stay, so that those held out teach the model nothing.
};

/// Holds rows out at random. Both parts keep the source's order, and every class keeps a row for training.
/// All ranks call it together.
SplitData hold_out(std::unique_ptr<Dataset> data, const Task& task, const SplitRule& rule, MemoryBudget& memory,
                   Monitor& monitor);

}  // namespace lockstep
