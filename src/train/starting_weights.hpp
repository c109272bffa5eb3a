#pragma once

#include <vector>

#include "engine/model.hpp"
#include "engine/samples.hpp"
#include "lockstep/options.hpp"

namespace lockstep {

/// The flat buffer of a run without `--init`. All ranks call it together, and get the same.
std::vector<float> starting_weights(const Model& model, const Samples& samples, const TrainOptions& options);

}  // namespace lockstep
