#include "checkpoint/model_file.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <deque>
#include <map>
#include <utility>

#include "checkpoint/hub_folder.hpp"
#include "checkpoint/run_files.hpp"
#include "checkpoint/transformers_files.hpp"
#include "core/console.hpp"
#include "core/error.hpp"
#include "core/json.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr const char* kDescriptionKey = "lockstep";
constexpr const char* kStepsKey = "lockstep.steps";

using TensorsByName = std::map<std::string_view, const StoredTensor*>;

// DistributedDataParallel and torch.compile each put a word before every name, in either order.
TensorsByName weights_by_name(const std::vector<StoredTensor>& tensors) {
  TensorsByName named;
  std::size_t cut = 0;
  for (bool unwrapped = tensors.empty(); !std::exchange(unwrapped, true);) {
    for (const std::string_view wrapper : {"module.", "_orig_mod."}) {
      const auto is_wrapped = [&](const StoredTensor& tensor) {
        return std::string_view(tensor.name).substr(cut).starts_with(wrapper);
      };
      if (!std::ranges::all_of(tensors, is_wrapped)) continue;
      cut += wrapper.size();
      unwrapped = false;
    }
  }
  for (const StoredTensor& tensor : tensors) {
    if (!tensor.name.starts_with(kRunStatePrefix)) named[std::string_view(tensor.name).substr(cut)] = &tensor;
  }
  return named;
}

// By the first layer that has a weight, which is as wide as the input in its last axis.
std::optional<std::size_t> input_width_of(const std::vector<StoredTensor>& tensors) {
  std::map<std::size_t, std::size_t> width_by_layer;
  for (const auto& [name, tensor] : weights_by_name(tensors)) {
    std::size_t layer = 0;
    const char* const rest = std::from_chars(name.begin(), name.end(), layer).ptr;
    if (std::string_view(rest, name.end()) == ".weight" && !tensor->bytes.empty() && !tensor->shape.empty())
      width_by_layer[layer] = tensor->shape.back();
  }
  return width_by_layer.empty() ? std::nullopt : std::optional(width_by_layer.begin()->second);
}

// A description lists some things for each feature and each class, so the tensors show how long it can rightly be.
std::size_t max_description_tokens(const std::vector<StoredTensor>& tensors) {
  constexpr std::size_t kForTheRest = 200'000;
  constexpr std::size_t kForEachFeatureAndClass = 20;
  std::size_t longest_axis = 0;
  for (const StoredTensor& tensor : tensors) {
    if (!tensor.bytes.empty() && !tensor.shape.empty())
      longest_axis = std::max(longest_axis, std::ranges::max(tensor.shape));
  }
  return kForTheRest + kForEachFeatureAndClass * longest_axis;
}

// A model file has it in its metadata, where PyTorch does not look, and a checkpoint as its last tensor.
bool matches_its_checksum(const SafetensorsFile& file, Monitor& monitor) {
  const std::span<const StoredTensor> tensors = file.tensors();
  if (!tensors.empty() && tensors.back().name == kChecksumName) {
    const std::uint64_t checksum =
        checksum_of(safetensors_header(tensors, file.metadata()), tensors.first(tensors.size() - 1), monitor);
    return std::ranges::equal(tensors.back().bytes, std::as_bytes(std::span(&checksum, 1)));
  }
  Metadata rest = file.metadata();
  const auto stored = rest.extract(kChecksumName);
  return !stored || stored.mapped() == format_hash(checksum_of(safetensors_header(tensors, rest), tensors, monitor));
}

// A user may have edited the config.json that lockstep wrote, and transformers would go by that.
void follow_config(std::optional<ModelDescription> config, ModelDescription& own) {
  if (!config || !config->takes_text()) return;
  config->encoding.text.tokenizer = own.encoding.text.tokenizer;
  config->encoding.is_legacy = own.encoding.is_legacy;
  config->features = config->encoding.text.context = own.features;
  own = std::move(*config);
}

bool model_is_current(const std::filesystem::path& folder, std::uint64_t checkpoint_steps, Monitor& monitor) {
  std::error_code missing;
  if (!exists(folder / kModelName, missing)) return false;
  if (const std::optional<std::uint64_t> steps = steps_of_model_in(folder, monitor)) return *steps >= checkpoint_steps;
  return !exists(folder / kResultName, missing) && !exists(folder / kManifestName, missing);
}

/// A run's newest checkpoint, if that is ahead of its model file. Otherwise `path`.
std::filesystem::path newest_weights_in(const std::filesystem::path& path, Monitor& monitor) {
  std::error_code shows_when_opened;
  if (!is_directory(path, shows_when_opened)) return path;
  const std::vector<std::uint64_t> steps = checkpoint_steps_in(path);
  return steps.empty() || model_is_current(path, steps.front(), monitor) ? path : path / checkpoint_name(steps.front());
}

std::string list_names(const std::vector<StoredTensor>& tensors) {
  std::vector<std::string> names;
  for (const StoredTensor& tensor : tensors) names.push_back(tensor.name);
  return names.empty() ? "none" : format_list(names, 8);
}

void read_tensor(const std::string& file, const StoredTensor& tensor, const Parameter& parameter,
                 std::span<float> weights) {
  constexpr std::array kFloats{ElementType::float32, ElementType::float64, ElementType::float16, ElementType::bfloat16};
  if (!parameter.is_integer && std::ranges::find(kFloats, tensor.type) == kFloats.end()) {
    refuse("{} holds {} as {}; weights must be float32, float64, float16 or bfloat16", file, tensor.name,
           name_of(tensor.type));
  }
  if (!std::ranges::equal(tensor.shape, parameter.shape)) {
    refuse(
        "{} holds {} with the shape [{}], but the model needs [{}]; check --model and the data's features, or for "
        "other classes see --new-head",
        file, tensor.name, fmt::join(tensor.shape, ", "), fmt::join(parameter.shape, ", "));
  }
  const ElementTable one_row{
      .data = tensor.bytes.data(), .type = tensor.type, .columns = tensor.bytes.size() / size_of(tensor.type)};
  const std::span<float> values = slice(weights, parameter.range).first(one_row.columns);
  one_row.convert(std::array<std::uint64_t, 1>{0}, values);
  const auto bad = std::ranges::find_if(values, [](float value) { return !std::isfinite(value); });
  if (bad != values.end()) {
    refuse("{} holds a weight that is not finite: element {} of {} is {}", file, bad - values.begin(), tensor.name,
           *bad);
  }
  parameter.from_file_order(values);
}

bool is_smaller_token_table(const StoredTensor& tensor, const Parameter& parameter, std::size_t vocabulary) {
  const std::string& name = parameter.name;
  const bool is_of_tokens =
      name.ends_with(".wte.weight") || name.ends_with(".embed_tokens.weight") || name == "lm_head.weight";
  return is_of_tokens && tensor.shape.size() == 2 && !tensor.bytes.empty() && tensor.shape[0] < vocabulary &&
         tensor.shape[1] == parameter.shape[1];
}

// A new token starts as the mean of the others, which hardly changes what the model predicts.
void read_and_grow(const std::string& file, const StoredTensor& tensor, const Parameter& parameter,
                   std::span<float> weights) {
  Parameter stored = parameter;
  stored.shape[0] = tensor.shape[0];
  read_tensor(file, tensor, stored, weights);
  const std::span<float> table = slice(weights, parameter.range);
  const std::size_t width = stored.shape[1];
  const std::size_t old_size = stored.shape[0] * width;
  std::vector<double> sums(width);
  for (std::size_t at = 0; at < old_size; ++at) sums[at % width] += table[at];
  for (std::size_t at = old_size; at < parameter.shape[0] * width; ++at)
    table[at] = static_cast<float>(sums[at % width] / static_cast<double>(stored.shape[0]));
  note(fmt::format("{} grows from {} to {}, and the new ones start as the mean of the rest", parameter.name,
                   format_count(stored.shape[0]), format_count(parameter.shape[0], "token")));
}

}  // namespace

Metadata model_metadata(const ModelDescription& description) {
  return {{"format", "pt"}, {kDescriptionKey, to_json_text(description)}};
}

void save_model(AtomicFile&& file, const ModelDescription& description, std::span<const Parameter> parameters,
                std::vector<float> weights, std::uint64_t steps, Monitor& monitor) {
  std::vector<StoredTensor> tensors;
  std::deque<std::int64_t> counts;
  for (const Parameter& parameter : parameters) {
    if (parameter.is_integer) {
      const std::int64_t& count = counts.emplace_back(std::llround(weights[parameter.range.begin]));
      tensors.push_back({parameter.name, ElementType::int64, parameter.shape, std::as_bytes(std::span(&count, 1))});
      continue;
    }
    const std::span<float> values = slice(std::span(weights), parameter.range);
    parameter.to_file_order(values);
    tensors.push_back({parameter.name, ElementType::float32, parameter.shape, std::as_bytes(values)});
  }
  Metadata metadata = model_metadata(description);
  metadata.emplace(kStepsKey, std::to_string(steps));
  monitor.phase("writing " + file.path().string());
  metadata.emplace(kChecksumName, format_hash(checksum_of(safetensors_header(tensors, metadata), tensors, monitor)));
  write_safetensors(std::move(file), tensors, metadata, monitor);
}

std::optional<std::uint64_t> steps_of_model_in(const std::filesystem::path& folder, Monitor& monitor) {
  const Metadata metadata = read_safetensors_metadata(folder / kModelName, monitor);
  // An earlier release counted the steps only in the result, and so does a model that another program has saved again.
  return metadata.contains(kStepsKey) ? parse_count(metadata.at(kStepsKey), kStepsKey) : steps_of_finished_run(folder);
}

std::optional<ModelDescription> description_in(const SafetensorsFile& file) {
  const auto found = file.metadata().find(kDescriptionKey);
  if (found == file.metadata().end()) return {};
  const std::string fault = find_json_fault(found->second, max_description_tokens(file.tensors()));
  if (!fault.empty()) refuse_description(file.name(), fault);
  ModelDescription description = parse_model_description(found->second, file.name());
  if (const std::optional<std::size_t> width = input_width_of(file.tensors());
      width && !description.input().is_image() && description.encoding.embedded_columns() == 0 &&
      *width != description.features) {
    refuse_description(file.name(), fmt::format("it has {}, and the tensors take {}",
                                                format_count(description.features, "feature"), format_count(*width)));
  }
  return description;
}

// What another program has saved again, perhaps with other weights, carries a checksum that was never meant for it.
ModelFile::ModelFile(const std::filesystem::path& path, MemoryBudget& memory, Monitor& monitor) {
  for (const std::filesystem::path& part : weights_files_in(newest_weights_in(path, monitor), monitor)) {
    const SafetensorsFile& file = files_.emplace_back(part, memory, monitor);
    if (!description_) description_ = description_in(file);
    if (file.has_our_header() && !matches_its_checksum(file, monitor))
      refuse("{} is damaged: it does not match its checksum; copy it again, or use an earlier checkpoint", file.name());
    tensors_.insert(tensors_.end(), file.tensors().begin(), file.tensors().end());
  }
  name_ = files_.size() == 1 ? files_.front().name() : path.string();
  is_foreign_ = !description_;
  const bool is_folder = files_.front().name() != path;
  // A Sequential's file may well lie beside a config.json that has nothing to do with it.
  if (!description_ && (is_folder || (path.filename() == "model.safetensors" && !input_width()))) {
    description_ = read_hub_config(is_folder ? path : path.parent_path(), monitor);
  } else if (description_ && description_->takes_text() && is_folder) {
    follow_config(read_hub_config(path, monitor), *description_);
  }
  tidy_language_model(tensors_, description_ && description_->takes_text() ? &*description_ : nullptr);
}

std::optional<std::size_t> ModelFile::input_width() const { return input_width_of(tensors_); }

std::optional<std::size_t> ModelFile::outputs_of(const std::string& head) const {
  const TensorsByName tensors = weights_by_name(tensors_);
  const auto weight = tensors.find(head + ".weight");
  return weight == tensors.end() || weight->second->bytes.empty() || weight->second->shape.empty()
             ? std::nullopt
             : std::optional(weight->second->shape.front());
}

void ModelFile::read_weights(std::span<const Parameter> parameters, std::span<float> weights,
                             const Changes& changes) const {
  const std::string& skipped = changes.new_head;
  TensorsByName unread = weights_by_name(tensors_);
  const auto is_skipped = [&](std::string_view name) { return !skipped.empty() && lies_under(name, skipped); };
  std::erase_if(unread, [&](const auto& entry) { return is_skipped(entry.first); });
  for (const Parameter& parameter : parameters) {
    const auto found = unread.find(parameter.name);
    // Files from before PyTorch counted batches lack the count.
    if (is_skipped(parameter.name) || (parameter.is_integer && found == unread.end())) continue;
    if (found == unread.end()) {
      refuse(
          "{} has no tensor {} (it has {}); --model must list the layers of the torch.nn.Sequential that was saved, or "
          "have its architecture's settings",
          name_, parameter.name, list_names(tensors_));
    }
    if (is_smaller_token_table(*found->second, parameter, changes.vocabulary)) {
      read_and_grow(name_, *found->second, parameter, weights);
    } else {
      read_tensor(name_, *found->second, parameter, weights);
    }
    unread.erase(found);
  }
  if (!unread.empty()) {
    refuse("{} has the tensor {}, for which the model has no place; --model must list all the layers that were saved",
           name_, unread.begin()->second->name);
  }
}

}  // namespace lockstep
