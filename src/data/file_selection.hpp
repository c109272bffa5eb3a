#pragma once

#include <cstdint>
#include <vector>

#include "core/json.hpp"

namespace lockstep {

/// Which of a folder's images a run began with. Checkpoints hold it, so that mending an image does not block resuming,
/// and so that a restart need not decode them all again.
struct FileSelection {
  std::vector<std::uint64_t> left_out;  ///< Hashes of the names of those that could not be decoded.
  std::uint64_t names_hash = 0;         ///< Of the rest.
  std::vector<std::uint64_t> sample;    ///< Hashes of the contents of some of them.
  std::uint64_t data_hash = 0;          ///< The data set's `content_hash` at that time.

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(FileSelection, left_out, names_hash, sample, data_hash)
};

/// One for each shard of the training and the evaluation data.
using FileSelections = std::vector<FileSelection>;

}  // namespace lockstep
