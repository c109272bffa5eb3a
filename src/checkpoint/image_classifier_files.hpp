#pragma once

// An image classifier's config.json and preprocessor_config.json, as transformers reads and writes them.

#include <string>
#include <vector>

#include "checkpoint/transformers_files.hpp"

namespace lockstep {

inline constexpr const char* kPreprocessorName = "preprocessor_config.json";

/// Refuses by name a step of the `preprocessor` that is not implemented. `file` names that one.
ModelDescription describe_image_classifier(const SortedJson& config, const TransformerSpec& spec,
                                           const SortedJson& preprocessor, const std::string& file);

/// Gives the tensors of a model that was saved without a head the names that they have under one.
void tidy_image_classifier(std::vector<StoredTensor>& tensors);

TextFiles image_classifier_files(const ModelDescription& model, Storage storage);

}  // namespace lockstep
