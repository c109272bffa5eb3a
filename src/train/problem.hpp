#pragma once

#include <optional>

#include "checkpoint/model_file.hpp"
#include "data/dataset.hpp"
#include "lockstep/options.hpp"

namespace lockstep {

/// Settles the layers, loss, classes and normalisation: by the options where they speak, then by what was saved with
/// the weights, and then by the data.
ModelDescription settle_model(const ProblemOptions& options, const std::optional<ModelDescription>& saved,
                              const Dataset& data, Monitor& monitor);

}  // namespace lockstep
