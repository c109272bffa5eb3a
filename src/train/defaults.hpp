#pragma once

// The values of options that a run does not give: its checkpoint's, or else defaults that depend on the model.

#include <optional>

#include "checkpoint/checkpoint_file.hpp"
#include "lockstep/options.hpp"
#include "options/option_table.hpp"

namespace lockstep {

/// What a checkpoint records for `take_checkpoint_options`.
Settings options_to_keep(TrainOptions options);

/// Without a list of those `given`, as from a program, an option at its default counts as not given.
void take_checkpoint_options(TrainOptions& options, const Checkpoint& checkpoint,
                             const std::optional<OptionValues>& given);

/// For a new run of a transformer with --init. The defaults for training afresh would wreck it in a few steps.
void take_fine_tuning_defaults(TrainOptions& options, bool has_adapter);

}  // namespace lockstep
