#pragma once

// Runs that are valid, but probably not what the user meant. Each warning names the option that helps.

#include "engine/model.hpp"
#include "engine/samples.hpp"
#include "lockstep/options.hpp"

namespace lockstep {

/// Of classes that look like quantities, and of outputs that no class needs. All ranks call it together.
void warn_of_labels(const Model& model, const Samples& samples, const ProblemOptions& options);

/// Refuses images on another scale than the model was trained on, if it `inherits_scale` from a saved description.
/// Otherwise it warns of bytes that are left unscaled.
void check_pixel_scale(const Model& model, const Samples& samples, const ProblemOptions& options, bool inherits_scale);

}  // namespace lockstep
