#include "checkpoint/run_files.hpp"

#include <algorithm>
#include <charconv>
#include <fstream>

#include "core/error.hpp"
#include "core/json.hpp"

namespace lockstep {
namespace {

constexpr std::string_view kCheckpointPrefix = "checkpoint-";

std::optional<std::uint64_t> step_in(const std::string& name) {
  std::uint64_t step = 0;
  if (name.starts_with(kCheckpointPrefix))
    std::from_chars(&name[kCheckpointPrefix.size()], name.data() + name.size(), step);
  return name == checkpoint_name(step) ? std::optional(step) : std::nullopt;
}

}  // namespace

const char* weights_name_in(const std::filesystem::path& folder) {
  std::error_code missing;
  for (const char* const name : {kModelName, kModelIndexName, kAdapterName}) {
    if (exists(folder / name, missing)) return name;
  }
  return kModelName;
}

std::string checkpoint_name(std::uint64_t step) { return fmt::format("{}{}.safetensors", kCheckpointPrefix, step); }

bool is_checkpoint_name(const std::string& name) { return step_in(name).has_value(); }

std::filesystem::path parts_folder_of(std::filesystem::path checkpoint) {
  return checkpoint.replace_extension(".parts");
}

std::filesystem::path part_path(const std::filesystem::path& checkpoint, std::size_t part, std::size_t parts) {
  return parts_folder_of(checkpoint) / fmt::format("{}-of-{}.safetensors", part + 1, parts);
}

std::vector<std::uint64_t> checkpoint_steps_in(const std::filesystem::path& folder) {
  std::vector<std::uint64_t> steps;
  std::error_code error;
  for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator(folder, error)) {
    if (const std::optional<std::uint64_t> step = step_in(entry.path().filename())) steps.push_back(*step);
  }
  if (error && error != std::errc::no_such_file_or_directory)
    throw_error(FailureKind::storage, "cannot list {}: {}", folder.string(), error.message());
  std::ranges::sort(steps, std::greater());
  return steps;
}

std::optional<std::uint64_t> steps_of_finished_run(const std::filesystem::path& folder) {
  Json result = Json::parse(std::ifstream(folder / kResultName), nullptr, /*allow_exceptions=*/false);
  if (!result.is_object() || result["status"] != "ok" || !result["steps"].is_number_unsigned()) return {};
  return result["steps"].get<std::uint64_t>();
}

}  // namespace lockstep
