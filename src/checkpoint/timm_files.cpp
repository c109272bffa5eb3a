#include "checkpoint/timm_files.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "data/classes.hpp"

namespace lockstep {
namespace {

// A setting that would change the result is never ignored.
std::string choice_in(const SortedJson& json, const char* key, std::initializer_list<std::string> known,
                      const std::string& file) {
  const std::string value = json.value(key, *known.begin());
  if (std::ranges::count(known, value) > 0) return value;
  refuse("{} has the {} '{}', and lockstep has only {}", file, key, value, format_list(std::vector(known)));
}

// timm repeats there what the rest of the file says.
void refuse_other_model_args(const SortedJson& config, const std::string& file) {
  const SortedJson said{{"in_chans", config.at("pretrained_cfg").at("input_size").at(0)},
                        {"num_classes", config.at("num_classes")},
                        {"global_pool", "avg"},
                        {"drop_rate", 0},
                        {"drop_path_rate", 0}};
  const SortedJson args = config.value("model_args", SortedJson::object());
  for (const auto& [key, value] : args.items()) {
    if (!value.is_null() && value != said.value(key, SortedJson()))
      refuse("{} has {} {} in its model_args, which lockstep does not apply", file, key, value.dump());
  }
}

// A list, or a table by each label's number.
std::vector<std::string> label_names_in(const SortedJson& config, std::size_t classes, const std::string& file) {
  const SortedJson given = config.value("label_names", config.at("pretrained_cfg").value("label_names", SortedJson()));
  if (given.empty()) return {};
  if (given.size() != classes) refuse("{} has {} label_names, and num_classes is {}", file, given.size(), classes);
  std::vector<std::string> names;
  for (std::size_t label = 0; label < classes; ++label) {
    const SortedJson& name = given.is_array() ? given[label] : given.at(std::to_string(label));
    names.push_back(name.is_string() ? name.get<std::string>() : name.dump());
  }
  return names;
}

}  // namespace

ModelDescription describe_timm_model(const SortedJson& config, const std::string& file) {
  refuse_other_model_args(config, file);
  choice_in(config, "global_pool", {"avg"}, file);
  const SortedJson& input = config.at("pretrained_cfg");
  choice_in(input, "crop_mode", {"center"}, file);
  const auto sizes = input.at("input_size").get<std::array<std::size_t, 3>>();
  ModelDescription model{
      .layers = choice_in(config, "architecture", {"resnet18", "resnet34", "resnet50"}, file),
      .task{Loss::ce, config.at("num_classes")},
      .normalization{
          .kind = Normalize::standard, .mean = input.at("mean"), .stddev = input.at("std"), .is_of_unit_pixels = true}};
  model.encoding.image = {{sizes[0], sizes[1], sizes[2]},
                          input.value("crop_pct", 1.0),
                          choice_in(input, "interpolation", {"bilinear", "bicubic"}, file) == "bicubic"};
  model.encoding.class_names = label_names_in(config, model.task.outputs, file);
  model.features = model.encoding.image.shape.size();
  return model;
}

std::string timm_config_text(const ModelDescription& model) {
  const ImageEncoding& image = model.encoding.image;
  const auto [mean, stddev] = model.normalization.for_unit_pixels(image.shape.channels);
  Json config{{"architecture", model.layers}, {"num_classes", model.task.outputs}, {"global_pool", "avg"}};
  if (const std::vector<std::string> names = output_names(model.task, model.encoding); !names.empty())
    config["label_names"] = names;
  if (image.shape.channels != 3) config["model_args"] = {{"in_chans", image.shape.channels}};
  config["pretrained_cfg"] = {{"input_size", {image.shape.channels, image.shape.height, image.shape.width}},
                              {"interpolation", image.is_bicubic ? "bicubic" : "bilinear"},
                              {"crop_pct", image.kept_share},
                              {"crop_mode", "center"},
                              {"mean", mean},
                              {"std", stddev},
                              {"num_classes", model.task.outputs},
                              {"first_conv", "conv1"},
                              {"classifier", "fc"}};
  return config.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace lockstep
