#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "checkpoint/checkpoint_file.hpp"
#include "lockstep/options.hpp"

namespace lockstep {

// What shapes a run's result. Checkpoints hold these names and values, so neither may ever be reworded, and a new
// setting is left out wherever it has the value that earlier versions implied.

/// The options that do so as they stand.
Settings settings_of(const TrainOptions& options);

/// Those of them that may be left out.
inline constexpr std::array kOptionalSettings{"--clip-norm", "--no-shuffle",   "--reproducible",
                                              "--pieces",    "--class-weight", "--eval-split",
                                              "--patience",  "--l1",           "--l2"};

/// What the options came to, once the data was read.
struct Settled {
  const ModelDescription& model;
  std::uint64_t data_hash = 0;
  std::optional<std::uint64_t> init_hash;
  std::uint64_t total_steps = 0;
  int shards = 1;
  std::optional<std::uint64_t> eval_data_hash;
};

Settings settings_of(const TrainOptions& options, const Settled& settled);

}  // namespace lockstep
