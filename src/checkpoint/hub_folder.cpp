#include "checkpoint/hub_folder.hpp"

#include "core/error.hpp"
#include "core/json.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

SortedJson read_json(const std::filesystem::path& path, Monitor& monitor) {
  constexpr std::size_t kMostBytes = std::size_t{8} << 20;
  constexpr std::size_t kMostTokens = 500'000;
  InputFile file(path, monitor);
  file.begin_text();
  const std::string text = file.peek(kMostBytes + 1);
  if (text.size() > kMostBytes) refuse("{} is larger than the limit of {}", file.name(), format_bytes(kMostBytes));
  if (const std::string fault = find_json_fault(text, kMostTokens); !fault.empty())
    refuse("{} is not sound JSON: {}", file.name(), fault);
  return SortedJson::parse(text);
}

// A setting that would change the result is never ignored.
std::string choice_in(const SortedJson& json, const char* key, std::initializer_list<std::string> known,
                      const std::string& file) {
  const std::string value = json.value(key, *known.begin());
  if (std::ranges::count(known, value) > 0) return value;
  refuse("{} has the {} '{}', and lockstep has only {}", file, key, value, format_list(std::vector(known)));
}

ModelDescription describe_timm_model(const SortedJson& config, const std::string& file) {
  if (!config.contains("architecture")) {
    refuse("{} describes {}, which lockstep does not have; it reads timm's resnet18, resnet34 and resnet50", file,
           config.contains("architectures") ? config["architectures"].dump() : "a model");
  }
  if (!config.value("model_args", SortedJson()).empty())
    refuse("{} has model_args, which lockstep does not apply", file);
  choice_in(config, "global_pool", {"avg"}, file);
  const SortedJson& input = config.at("pretrained_cfg");
  choice_in(input, "crop_mode", {"center"}, file);
  const auto sizes = input.at("input_size").get<std::array<std::size_t, 3>>();
  ModelDescription model{.layers = choice_in(config, "architecture", {"resnet18", "resnet34", "resnet50"}, file),
                         .task{Loss::ce, config.at("num_classes")},
                         .normalization{.kind = Normalize::standard,
                                        .mean = input.at("mean"),
                                        .deviation = input.at("std"),
                                        .is_of_unit_pixels = true}};
  model.encoding.image = {{sizes[0], sizes[1], sizes[2]},
                          input.value("crop_pct", 1.0),
                          choice_in(input, "interpolation", {"bilinear", "bicubic"}, file) == "bicubic"};
  model.features = model.encoding.image.shape.size();
  return parse_model_description(to_json_text(model), file);  // For its checks.
}

}  // namespace

std::filesystem::path weights_file_in(const std::filesystem::path& path) {
  std::error_code shows_when_opened;
  if (!is_directory(path, shows_when_opened)) return path;
  const std::filesystem::path file = path / "model.safetensors";
  if (!exists(file, shows_when_opened))
    refuse("{} is a folder without a model.safetensors; name a file, or download that one into it", path.string());
  return file;
}

std::optional<ModelDescription> read_hub_config(const std::filesystem::path& folder, Monitor& monitor) {
  const std::filesystem::path path = folder / "config.json";
  if (std::error_code missing; !exists(path, missing)) return {};
  try {
    return describe_timm_model(read_json(path, monitor), path.string());
  } catch (const SortedJson::exception& error) {
    refuse("{} does not describe a model as timm does: {}", path.string(), error.what());
  }
}

}  // namespace lockstep
