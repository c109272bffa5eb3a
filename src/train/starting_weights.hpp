#pragma once

#include <vector>

#include "engine/model.hpp"
#include "engine/samples.hpp"
#include "lockstep/options.hpp"

namespace lockstep {

/// Writes the starting values of the parameters under the name `prefix`, or of all if that is empty. All ranks call it
/// together, and must then publish them.
void draw_starting_weights(Model& model, const Samples& samples, const TrainOptions& options,
                           std::string_view prefix = "");

}  // namespace lockstep
