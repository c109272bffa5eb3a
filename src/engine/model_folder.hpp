#pragma once

#include "checkpoint/transformers_files.hpp"
#include "engine/model.hpp"
#include "engine/problem.hpp"

namespace lockstep {

/// The files that go beside the weights of `model`, such as config.json and the tokenizer. `description` is the
/// model's own, or for a merged one, that without its adapter.
TextFiles files_beside_weights(const Model& model, const ModelDescription& description, const ModelOutline& outline,
                               Storage storage = Storage::fp32);

}  // namespace lockstep
