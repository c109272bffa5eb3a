#include "checkpoint/image_classifier_files.hpp"

#include <algorithm>

#include "checkpoint/run_files.hpp"
#include "checkpoint/transformers_config.hpp"
#include "core/error.hpp"
#include "data/classes.hpp"

namespace lockstep {
namespace {

// Pillow's numbers for its filters.
constexpr int kBilinear = 2;
constexpr int kBicubic = 3;

/// transformers takes null for a key's absence.
SortedJson setting_or(const SortedJson& json, const char* key, const SortedJson& default_value) {
  return json.contains(key) && !json[key].is_null() ? json[key] : default_value;
}

/// A size is one number, a list of two, or a table with a height and a width.
Shape with_size(std::size_t channels, const SortedJson& size) {
  if (size.is_object()) return {channels, size.value("height", 0U), size.value("width", 0U)};
  return {channels, size.front(), size.back()};
}

ImageEncoding image_encoding_in(const SortedJson& config, const SortedJson& preprocessor, const std::string& file) {
  const Shape shape = with_size(setting_or(config, "num_channels", 3), setting_or(config, "image_size", 224));
  const SortedJson size = setting_or(preprocessor, "size", 224);
  const SortedJson filter = setting_or(preprocessor, "resample", kBilinear);
  if (setting_or(preprocessor, "do_resize", true) == true && with_size(shape.channels, size) != shape)
    refuse("{} has the size {}; lockstep scales an image straight to the model's {}x{}", file, size.dump(),
           shape.height, shape.width);
  if (filter != kBilinear && filter != kBicubic)
    refuse("{} has the resample {}; lockstep has 2 and 3, which are bilinear and bicubic", file, filter.dump());
  for (const char* const step : {"do_center_crop", "do_pad"}) {
    if (setting_or(preprocessor, step, false) != false)
      refuse("{} has {}, which lockstep does not implement", file, step);
  }
  return {.shape = shape, .is_bicubic = filter == kBicubic, .is_stretched = true};
}

Normalization normalization_in(const SortedJson& preprocessor, std::size_t channels) {
  const bool rescales = setting_or(preprocessor, "do_rescale", true);
  const bool normalizes = setting_or(preprocessor, "do_normalize", true);
  const double white = 255 * (rescales ? setting_or(preprocessor, "rescale_factor", 1 / 255.0).get<double>() : 1);
  const auto figure = [&](const char* key, std::size_t channel) {
    const SortedJson figures = setting_or(preprocessor, key, 0.5);
    return (figures.is_array() ? figures.at(channel) : figures).get<double>();
  };
  Normalization normalization{.kind = Normalize::standard, .is_of_unit_pixels = true};
  for (std::size_t channel = 0; channel < channels; ++channel) {
    normalization.mean.push_back((normalizes ? figure("image_mean", channel) : 0) / white);
    normalization.stddev.push_back(static_cast<float>((normalizes ? figure("image_std", channel) : 1) / white));
  }
  return normalization;
}

// In the order of `Loss`.
constexpr auto kProblemTypes =
    std::to_array<std::string_view>({"", "single_label_classification", "multi_label_classification", "regression"});

Task task_in(const SortedJson& config, const std::string& file) {
  const std::size_t outputs = config.contains("id2label") ? config["id2label"].size() : config.value("num_labels", 2U);
  const std::string type = setting_or(config, "problem_type", outputs == 1 ? "regression" : kProblemTypes[1]);
  return {
      static_cast<Loss>(1 + parse_choice(type, std::span(kProblemTypes).subspan(1), "the problem_type beside " + file)),
      outputs};
}

// transformers calls classes that have no names LABEL_0, LABEL_1 and so on.
std::string placeholder_name(std::size_t label) { return fmt::format("LABEL_{}", label); }

std::vector<std::string> class_names_in(const SortedJson& config, const Task& task) {
  std::vector<std::string> names;
  bool are_named = false;
  for (std::size_t label = 0; task.loss == Loss::ce && config.contains("id2label") && label < task.outputs; ++label) {
    const SortedJson& name = config["id2label"].at(std::to_string(label));
    names.push_back(name.is_string() ? name.get<std::string>() : name.dump());
    are_named = are_named || names.back() != placeholder_name(label);
  }
  return are_named ? names : std::vector<std::string>();
}

}  // namespace

ModelDescription describe_image_classifier(const SortedJson& config, const TransformerSpec& spec,
                                           const SortedJson& preprocessor, const std::string& file) {
  ModelDescription model{.layers = spec.text(), .task = task_in(config, file)};
  model.encoding.image = image_encoding_in(config, preprocessor, file);
  model.encoding.class_names = class_names_in(config, model.task);
  const Shape shape = parse_image_shape(model.encoding.image.shape.text(), "the image_size beside " + file);
  model.features = shape.size();
  model.normalization = normalization_in(preprocessor, shape.channels);
  return model;
}

void tidy_image_classifier(std::vector<StoredTensor>& tensors) {
  if (std::ranges::count(tensors, "embeddings.cls_token", &StoredTensor::name) == 0) return;
  std::erase_if(tensors, [](const StoredTensor& tensor) { return lies_under(tensor.name, "pooler"); });
  for (StoredTensor& tensor : tensors) tensor.name.insert(0, "vit.");
}

TextFiles image_classifier_files(const ModelDescription& model, Storage storage) {
  const ImageEncoding& image = model.encoding.image;
  const Shape shape = image.shape;
  SortedJson config = config_of(parse_transformer(model.layers).value(), storage);
  config["image_size"] = shape.height == shape.width ? SortedJson(shape.height) : SortedJson{shape.height, shape.width};
  config["num_channels"] = shape.channels;
  config["problem_type"] = name_in(kProblemTypes, model.task.loss);
  const std::vector<std::string> names = output_names(model.task, model.encoding);
  for (std::size_t label = 0; label < model.task.outputs; ++label) {
    const std::string name = names.empty() ? placeholder_name(label) : names[label];
    config["id2label"][std::to_string(label)] = name;
    config["label2id"][name] = label;
  }
  const UnitPixelFigures figures = model.normalization.for_unit_pixels(shape.channels);
  const SortedJson preprocessor{{"image_processor_type", "ViTImageProcessor"},
                                {"do_resize", true},
                                {"size", {{"height", shape.height}, {"width", shape.width}}},
                                {"resample", image.is_bicubic ? kBicubic : kBilinear},
                                {"do_rescale", true},
                                {"rescale_factor", 1 / 255.0},
                                {"do_normalize", true},
                                {"image_mean", figures.mean},
                                {"image_std", figures.stddev}};
  return {{kHubConfigName, config.dump(2, ' ', false, SortedJson::error_handler_t::replace) + '\n'},
          {kPreprocessorName, preprocessor.dump(2) + '\n'}};
}

}  // namespace lockstep
