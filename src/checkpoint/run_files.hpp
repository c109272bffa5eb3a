#pragma once

// The files in a run's folder, for those who only read them.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace lockstep {

inline constexpr const char* kModelName = "model.safetensors";
inline constexpr const char* kModelIndexName = "model.safetensors.index.json";
inline constexpr const char* kAdapterName = "adapter_model.safetensors";
inline constexpr const char* kAdapterConfigName = "adapter_config.json";
inline constexpr const char* kConfigName = "config.toml";
inline constexpr const char* kHubConfigName = "config.json";
inline constexpr const char* kResultName = "result.json";

/// Has the `FileLists` of the run's data.
inline constexpr const char* kSourcesName = ".sources";
/// Lists the files that the run may replace.
inline constexpr const char* kOwnedFilesName = ".files";

/// The first that the folder has of `kModelName`, `kModelIndexName` and `kAdapterName`; otherwise `kModelName`.
const char* weights_name_in(const std::filesystem::path& folder);

std::string checkpoint_name(std::uint64_t step);
bool is_checkpoint_name(const std::string& name);

/// The folder that has a sharded checkpoint's parts, and one of those.
std::filesystem::path parts_folder_of(std::filesystem::path checkpoint);
std::filesystem::path part_path(const std::filesystem::path& checkpoint, std::size_t part, std::size_t parts);

/// Newest first. None if there is no such folder.
std::vector<std::uint64_t> checkpoint_steps_in(const std::filesystem::path& folder);

/// By the folder's result.json. Nothing unless that says "ok".
std::optional<std::uint64_t> steps_of_finished_run(const std::filesystem::path& folder);

}  // namespace lockstep
