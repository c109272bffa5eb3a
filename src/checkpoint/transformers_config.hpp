#pragma once

// An architecture's settings, as transformers has them in a config.json.

#include <string>

#include "core/json.hpp"
#include "kernels/storage.hpp"
#include "models/transformer_spec.hpp"

namespace lockstep {

/// Refuses by name a setting that would change the result and is not implemented.
TransformerSpec spec_in_config(const SortedJson& given, const std::string& file);

SortedJson config_of(const TransformerSpec& spec, Storage storage);

}  // namespace lockstep
