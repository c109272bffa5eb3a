#pragma once

#include <optional>

#include "checkpoint/model_file.hpp"
#include "data/dataset.hpp"
#include "lockstep/options.hpp"

namespace lockstep {

/// The source of data for `model`, if there is one yet, whose way of reading it follows.
DataSource source_for(const ProblemOptions& options, const ModelDescription* model);

/// Settles the layers, loss, classes and normalisation: by the options where they speak, then by what was saved with
/// the weights, and then by the data.
ModelDescription settle_model(const ProblemOptions& options, const std::optional<ModelDescription>& saved,
                              const Dataset& data, Monitor& monitor);

}  // namespace lockstep
