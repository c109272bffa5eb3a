#pragma once

// A ResNet's config.json, as timm reads and writes it.

#include <string>

#include "checkpoint/model_file.hpp"
#include "core/json.hpp"

namespace lockstep {

/// Refuses by name a setting that would change the result and is not implemented.
ModelDescription describe_timm_model(const SortedJson& config, const std::string& file);

std::string timm_config_text(const ModelDescription& model);

}  // namespace lockstep
