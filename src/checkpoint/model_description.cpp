#include "checkpoint/model_description.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include "core/error.hpp"
#include "core/json.hpp"
#include "core/text.hpp"
#include "models/architecture.hpp"

namespace lockstep {
namespace {

constexpr std::uint64_t kFormatVersion = 7;

// A file carries the lowest version that can hold it.
std::uint64_t version_for(const ModelDescription& description) {
  if (description.encoding.image.is_stretched || (description.adapter && !description.is_language_model())) return 7;
  if (description.adapter) return description.adapter->lora.trainable_tokens.empty() ? 5 : 6;
  if (description.encoding != Encoding() && !description.encoding.is_legacy) return 4;
  const auto needs_version_3 = [](const InputColumn& column) { return column.is_declared || column.dates; };
  if (std::ranges::any_of(description.encoding.columns, needs_version_3) || description.encoding.label_is_declared ||
      !description.encoding.several_labels.empty())
    return 3;
  return description.encoding.exact_cells || description.normalization.in_doubles ||
                 description.encoding.image.shape.is_image() || description.is_language_model()
             ? 2
             : 1;
}

std::uint64_t count_at(const SortedJson& json, const char* key, const std::string& origin) {
  const SortedJson& value = json.at(key);
  if (value.is_number_unsigned() && value.get<std::uint64_t>() > 0) return value.get<std::uint64_t>();
  refuse_description(origin, fmt::format("{} must be a whole number from 1", key));
}

// The first name is "auto", which is resolved before a model is saved.
template <class Enum, std::size_t N>
Enum choice_at(const SortedJson& json, const char* key, const std::array<std::string_view, N>& names,
               const std::string& origin) {
  const std::string what = fmt::format("the {} saved in {}", key, origin);
  return static_cast<Enum>(1 + parse_choice(json.at(key).get<std::string>(), std::span(names).subspan(1), what));
}

bool classes_fit(const Task& task) {
  if (task.positive_class > 1) return false;
  if (task.classes.empty()) return true;
  const bool binary = task.loss == Loss::bce && task.outputs == 1;
  return (binary || task.loss == Loss::ce) && task.classes.size() == (binary ? 2 : task.outputs) &&
         std::ranges::adjacent_find(task.classes, std::greater_equal()) == task.classes.end();
}

bool statistics_fit(const Normalization& normalization, std::size_t features) {
  const std::size_t count = normalization.kind == Normalize::standard ? features : 0;
  return normalization.mean.size() == count && normalization.stddev.size() == count &&
         std::ranges::all_of(normalization.mean, [](double mean) { return std::isfinite(mean); }) &&
         std::ranges::all_of(normalization.stddev, [](float value) { return std::isfinite(value) && value > 0; });
}

InputColumn parse_column(const SortedJson& json) {
  InputColumn column{json.at("name"), json.at("width"), json.at("categories"), json.at("fill"), json.at("bytes")};
  column.is_declared = json.value("declared", false);
  if (const auto dates = json.find("dates"); dates != json.end()) {
    const std::string order = dates->at("order");
    column.dates = {parse_enum<DateOrder>(order, kDateOrderNames, "a saved order of dates"), dates->at("period_days")};
  }
  if (const auto vocabulary = json.find("vocabulary"); vocabulary != json.end())
    column.vocabulary = {vocabulary->at("vector_width"), vocabulary->at("size"), vocabulary->at("hash")};
  return column;
}

SortedJson describe(const InputColumn& column) {
  SortedJson json{{"name", column.name},
                  {"width", column.width},
                  {"categories", column.categories},
                  {"fill", column.fill},
                  {"bytes", column.holds_bytes}};
  if (column.is_declared) json["declared"] = true;
  if (const std::optional<DateEncoding>& dates = column.dates)
    json["dates"] = {{"order", name_in(kDateOrderNames, dates->order)}, {"period_days", dates->period_days}};
  if (const std::optional<Vocabulary>& vocabulary = column.vocabulary)
    json["vocabulary"] = {
        {"vector_width", vocabulary->vector_width}, {"size", vocabulary->size}, {"hash", vocabulary->hash}};
  return json;
}

Encoding parse_encoding(const SortedJson& json) {
  Encoding encoding{{}, json.at("label_column"), json.at("class_names"), json.at("sparse"), json.at("first_index")};
  encoding.exact_cells = json.value("exact_cells", false);
  encoding.unnamed_columns = json.value("unnamed_columns", std::size_t{0});
  encoding.padded_labels = json.value("padded_labels", std::vector<std::string>());
  if (const auto image = json.find("image"); image != json.end()) {
    encoding.image = {parse_image_shape(image->at("shape").get<std::string>(), "the saved image's shape"),
                      image->at("kept_share"), image->at("bicubic"), image->value("significant_bits", std::size_t{0}),
                      image->value("stretched", false)};
  }
  if (const auto text = json.find("text"); text != json.end()) {
    encoding.text = {text->at("context"), text->at("tokenizer"), text->at("end_of_text")};
    if (!text->at("start_of_text").is_null()) encoding.text.start_of_text = text->at("start_of_text");
    encoding.text.template_time = text->value("template_time", std::int64_t{0});
  }
  for (const SortedJson& column : json.at("columns")) encoding.columns.push_back(parse_column(column));
  encoding.several_labels = json.value("several_labels", std::vector<std::string>());
  encoding.label_is_declared = json.value("label_declared", false);
  return encoding;
}

SortedJson describe(const Encoding& encoding) {
  SortedJson columns = SortedJson::array();
  for (const InputColumn& column : encoding.columns) columns.push_back(describe(column));
  SortedJson json{{"columns", columns},
                  {"label_column", encoding.label_column},
                  {"class_names", encoding.class_names},
                  {"sparse", encoding.sparse},
                  {"first_index", encoding.first_index}};
  if (const ImageEncoding& image = encoding.image; image.shape.is_image())
    json["image"] = {{"shape", image.shape.text()}, {"kept_share", image.kept_share}, {"bicubic", image.is_bicubic}};
  if (encoding.image.significant_bits > 0) json["image"]["significant_bits"] = encoding.image.significant_bits;
  if (encoding.image.is_stretched) json["image"]["stretched"] = true;
  if (const TextEncoding& text = encoding.text; text.context > 0)
    json["text"] = {{"context", text.context},
                    {"tokenizer", text.tokenizer},
                    {"end_of_text", text.end_of_text},
                    {"start_of_text", or_null(text.start_of_text)}};
  if (encoding.text.template_time != 0) json["text"]["template_time"] = encoding.text.template_time;
  if (encoding.exact_cells) json["exact_cells"] = true;
  if (encoding.unnamed_columns > 0) json["unnamed_columns"] = encoding.unnamed_columns;
  if (!encoding.padded_labels.empty()) json["padded_labels"] = encoding.padded_labels;
  if (!encoding.several_labels.empty()) json["several_labels"] = encoding.several_labels;
  if (encoding.label_is_declared) json["label_declared"] = true;
  return json;
}

AdapterDescription parse_adapter(const SortedJson& json) {
  return {{json.at("rank"), json.at("alpha"), json.at("dropout"), json.at("rslora"), json.at("targets"),
           json.value("trainable_tokens", std::vector<std::int32_t>()), json.value("tokens_of_head", true),
           json.value("head", false)},
          json.at("base"),
          json.at("base_hash")};
}

SortedJson describe(const AdapterDescription& adapter) {
  const LoraConfig& lora = adapter.lora;
  SortedJson json{{"rank", lora.rank},
                  {"alpha", lora.alpha},
                  {"dropout", lora.dropout},
                  {"rslora", lora.is_rank_stabilized},
                  {"targets", lora.targets},
                  {"base", adapter.base_path},
                  {"base_hash", adapter.base_hash}};
  if (!lora.trainable_tokens.empty())
    json.update({{"trainable_tokens", lora.trainable_tokens}, {"tokens_of_head", lora.trains_tokens_of_head}});
  if (lora.trains_head) json["head"] = true;
  return json;
}

// The names in columns are looked up by bisection. Version 1 stored bytes that are not UTF-8 as U+FFFD, which may upset
// the order.
bool ascends(const std::vector<std::string>& names) {
  return std::ranges::adjacent_find(names, std::greater_equal()) == names.end() ||
         std::ranges::any_of(names, [](const std::string& name) { return name.find("\uFFFD") != std::string::npos; });
}

bool names_fit(const Encoding& encoding, const Task& task) {
  if (!encoding.several_labels.empty())
    return encoding.several_labels.size() == task.outputs && encoding.class_names.empty();
  if (encoding.label_is_declared && encoding.class_names.empty()) return false;
  return encoding.class_names.empty() || (encoding.class_names.size() == task.class_count() &&
                                          (encoding.columns.empty() || ascends(encoding.class_names)));
}

bool is_of_one_kind(const InputColumn& column) {
  constexpr std::size_t kMaxValues = std::numeric_limits<std::int32_t>::max() - 1;
  if (const std::optional<Vocabulary>& vocabulary = column.vocabulary) {
    return column.is_declared && column.width == 0 && column.categories.empty() && !column.dates &&
           vocabulary->vector_width > 0 && vocabulary->size <= kMaxValues;
  }
  if (column.dates) {
    return !column.is_declared && column.categories.empty() &&
           column.width == 1 + 2 * column.dates->period_days.size() &&
           std::ranges::all_of(column.dates->period_days, [](double period) { return period > 0; });
  }
  return column.categories.empty() ? !column.is_declared : column.categories.size() == column.width;
}

bool columns_fit(const Encoding& encoding, std::size_t features) {
  // Grey columns may be repeated as colours, so their count says nothing.
  if (const ImageEncoding& image = encoding.image; image.shape.is_image())
    return image.shape.size() == features && image.kept_share >= 0.1 && image.kept_share <= 1 &&
           (image.significant_bits == 0 || (image.significant_bits >= 8 && image.significant_bits <= 16));
  for (const InputColumn& column : encoding.columns) {
    if (column.width > features || !is_of_one_kind(column) || !ascends(column.categories) ||
        !(std::abs(column.fill) <= std::numeric_limits<float>::max()))
      return false;
    features -= column.width;
  }
  return encoding.first_index <= 1 && (encoding.columns.empty() || features == 0);
}

bool text_fits(const ModelDescription& model) {
  const TextEncoding& text = model.encoding.text;
  const auto is_token = [&](std::size_t id) { return id < model.task.outputs; };
  const Architecture* const architecture = find_architecture(split(model.layers, ':').front());
  if (model.is_language_model() != (architecture != nullptr && architecture->is_language_model())) return false;
  if (model.adapter && !std::ranges::all_of(model.adapter->lora.trainable_tokens, is_token)) return false;
  return !model.is_language_model() ||
         (text.context == model.features && std::ranges::all_of(text.end_of_text, is_token) &&
          is_token(text.start_of_text.value_or(0)));
}

ModelDescription from_fields(const SortedJson& json, const std::string& origin) {
  const std::uint64_t version = count_at(json, "version", origin);
  if (version > kFormatVersion) {
    refuse(
        "{} was written by a newer lockstep: its format is version {}, and this one reads up to {}; upgrade lockstep",
        origin, version, kFormatVersion);
  }
  ModelDescription description;
  json.at("layers").get_to(description.layers);
  description.task.loss = choice_at<Loss>(json, "loss", kLossNames, origin);
  description.task.outputs = count_at(json, "outputs", origin);
  json.at("classes").get_to(description.task.classes);
  description.normalization.kind = choice_at<Normalize>(json, "normalize", kNormalizeNames, origin);
  json.at("mean").get_to(description.normalization.mean);
  json.at("deviation").get_to(description.normalization.stddev);
  description.normalization.in_doubles = json.value("in_doubles", false);
  description.normalization.is_of_unit_pixels = json.value("unit_pixels", false);
  description.task.positive_class = json.value("positive_class", std::size_t{1});
  if (json.contains("encoding")) {
    description.encoding = parse_encoding(json["encoding"]);
    description.encoding.is_legacy = version < 4 || json.value("legacy", false);
  }
  if (json.contains("adapter")) {
    description.adapter = parse_adapter(json["adapter"]);
    const LoraConfig& lora = description.adapter->lora;
    if (!lora.is_valid() || (description.is_language_model() ? lora.trains_head : !lora.trainable_tokens.empty()))
      refuse_description(origin, "its adapter is impossible");
  }
  const bool has_only_vectors = description.encoding.embedded_columns() > 0 && json.at("features") == 0;
  description.features = has_only_vectors ? 0 : count_at(json, "features", origin);

  if (!columns_fit(description.encoding, description.features))
    refuse_description(origin, "its columns do not fit its features");
  if (!text_fits(description)) refuse_description(origin, "what it says of text does not fit its layers");
  if (!classes_fit(description.task) || !names_fit(description.encoding, description.task))
    refuse_description(origin, "its classes do not fit its loss and outputs");
  if (!statistics_fit(description.normalization, description.input().channels)) {
    refuse_description(origin, "its means and deviations do not fit its features");
  }
  return description;
}

}  // namespace

void refuse_description(const std::string& origin, std::string_view cause) {
  refuse("{} has a damaged description of its model: {}", origin, cause);
}

// Floats are widened to doubles, and those are written with the digits that read back exactly.
std::string to_json_text(const ModelDescription& description) {
  SortedJson json = {{"version", version_for(description)},
                     {"layers", description.layers},
                     {"features", description.features},
                     {"loss", name_in(kLossNames, description.task.loss)},
                     {"outputs", description.task.outputs},
                     {"classes", description.task.classes},
                     {"normalize", name_in(kNormalizeNames, description.normalization.kind)},
                     {"mean", description.normalization.mean},
                     {"deviation", description.normalization.stddev}};
  if (description.normalization.in_doubles) json["in_doubles"] = true;
  if (description.normalization.is_of_unit_pixels) json["unit_pixels"] = true;
  if (description.task.positive_class != 1) json["positive_class"] = description.task.positive_class;
  if (description.encoding != Encoding()) json["encoding"] = describe(description.encoding);
  if (description.adapter) json["adapter"] = describe(*description.adapter);
  if (description.adapter && description.encoding.is_legacy) json["legacy"] = true;
  return json.dump(-1, ' ', false, SortedJson::error_handler_t::replace);
}

ModelDescription parse_model_description(std::string_view json, const std::string& origin) {
  try {
    return from_fields(SortedJson::parse(json), origin);
  } catch (const SortedJson::exception& error) {
    refuse_description(origin, error.what());
  }
}

}  // namespace lockstep
