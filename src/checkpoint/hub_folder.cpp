#include "checkpoint/hub_folder.hpp"

#include <set>

#include "checkpoint/image_classifier_files.hpp"
#include "checkpoint/run_files.hpp"
#include "checkpoint/timm_files.hpp"
#include "checkpoint/transformers_config.hpp"
#include "checkpoint/transformers_files.hpp"
#include "core/error.hpp"
#include "core/json.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

SortedJson read_json(const std::filesystem::path& path, Monitor& monitor) {
  constexpr std::size_t kMaxBytes = std::size_t{8} << 20;
  return parse_json(read_text_file(path, kMaxBytes, monitor), path.string());
}

std::vector<std::filesystem::path> parts_in_index(const std::filesystem::path& index, Monitor& monitor) {
  const SortedJson json = read_json(index, monitor);
  std::set<std::filesystem::path> parts;
  for (const SortedJson& part : json.contains("weight_map") ? json["weight_map"] : SortedJson()) {
    if (!part.is_string() || part.get<std::string>().find('/') != std::string::npos)
      refuse("{} names {}, which is no file of its folder", index.string(), part.dump());
    parts.insert(index.parent_path() / part.get<std::string>());
  }
  if (parts.empty()) refuse("{} names no files under weight_map", index.string());
  return {parts.begin(), parts.end()};
}

ModelDescription describe_hub_model(const std::filesystem::path& path, Monitor& monitor) {
  const SortedJson config = read_json(path, monitor);
  if (!config.contains("model_type")) return describe_timm_model(config, path);
  const TransformerSpec spec = spec_in_config(config, path);
  if (spec.architecture().is_language_model()) return describe_language_model(config, spec);
  const std::filesystem::path preprocessor = path.parent_path() / kPreprocessorName;
  if (std::error_code missing; !exists(preprocessor, missing)) {
    refuse(
        "{} is missing, and only that says how the model's images are scaled; download it too, or save the image "
        "processor there",
        preprocessor.string());
  }
  return describe_image_classifier(config, spec, read_json(preprocessor, monitor), preprocessor);
}

}  // namespace

std::vector<std::filesystem::path> weights_files_in(const std::filesystem::path& path, Monitor& monitor) {
  std::error_code shows_when_opened;
  if (!is_directory(path, shows_when_opened)) return {path};
  if (const auto file = path / weights_name_in(path); exists(file, shows_when_opened))
    return file.filename() == kModelIndexName ? parts_in_index(file, monitor) : std::vector{file};
  if (exists(path / kOwnedFilesName, shows_when_opened))
    refuse("the run in {} has saved no weights yet", path.string());
  if (exists(path / kAdapterConfigName, shows_when_opened))
    refuse("{} has no {}; save the adapter again with safe_serialization=True", path.string(), kAdapterName);
  refuse("{} is a folder without a model.safetensors; name a file, or download that one into it", path.string());
}

Storage storage_in_hub_config(const std::filesystem::path& folder, Monitor& monitor) {
  SortedJson config = read_json(folder / kHubConfigName, monitor);
  const SortedJson& type = config[config.contains("dtype") ? "dtype" : "torch_dtype"];
  return type == "bfloat16" ? Storage::bf16 : type == "float16" ? Storage::f16 : Storage::fp32;
}

std::optional<ModelDescription> read_hub_config(const std::filesystem::path& folder, Monitor& monitor) {
  const std::filesystem::path path = folder / kHubConfigName;
  if (std::error_code missing; !exists(path, missing)) return {};
  try {
    return parse_model_description(to_json_text(describe_hub_model(path, monitor)), path);  // For its checks.
  } catch (const SortedJson::exception& error) {
    refuse("{} does not describe a model as transformers or timm does: {}", path.string(), error.what());
  }
}

}  // namespace lockstep
