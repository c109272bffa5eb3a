#pragma once

// A model's folder, as the Hugging Face hub gives it.

#include <filesystem>
#include <optional>

#include "checkpoint/model_file.hpp"

namespace lockstep {

/// A folder's model or adapter, or the parts that its index names. Any other path is returned as it is.
std::vector<std::filesystem::path> weights_files_in(const std::filesystem::path& path, Monitor& monitor);

/// What the folder's config.json says, if it has one. A model that lockstep does not have is refused by name.
std::optional<ModelDescription> read_hub_config(const std::filesystem::path& folder, Monitor& monitor);

/// The type that a folder's config.json gives for its weights.
Storage storage_in_hub_config(const std::filesystem::path& folder, Monitor& monitor);

}  // namespace lockstep
