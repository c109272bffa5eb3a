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

#include "checkpoint/checkpoint_file.hpp"
#include "checkpoint/hub_folder.hpp"
#include "checkpoint/image_classifier_files.hpp"
#include "checkpoint/peft_files.hpp"
#include "checkpoint/run_files.hpp"
#include "checkpoint/transformers_files.hpp"
#include "core/console.hpp"
#include "core/conversion.hpp"
#include "core/error.hpp"
#include "core/json.hpp"
#include "core/text.hpp"
#include "models/model_spec.hpp"

namespace lockstep {
namespace {

constexpr const char* kDescriptionKey = "lockstep";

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
    if (std::string_view(rest, name.end()) == ".weight" && tensor->size() > 0 && !tensor->shape.empty())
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
    if (tensor.size() > 0 && !tensor.shape.empty())
      longest_axis = std::max(longest_axis, std::ranges::max(tensor.shape));
  }
  return kForTheRest + kForEachFeatureAndClass * longest_axis;
}

// A model file has it in its metadata, where PyTorch does not look, and a checkpoint as its last tensor.
bool matches_its_checksum(const SafetensorsFile& file, Monitor& monitor) {
  const std::span<const StoredTensor> tensors = file.tensors();
  if (!tensors.empty() && tensors.back().name == kChecksumName) {
    const std::uint64_t checksum =
        file.checksum(safetensors_header(tensors, file.metadata()), tensors.size() - 1, monitor);
    return std::ranges::equal(tensors.back().bytes, std::as_bytes(std::span(&checksum, 1)));
  }
  Metadata rest = file.metadata();
  const auto stored = rest.extract(kChecksumName);
  return !stored ||
         stored.mapped() == format_hash(file.checksum(safetensors_header(tensors, rest), tensors.size(), monitor));
}

// A user may have edited the config.json that lockstep wrote, and transformers would go by that.
void follow_config(std::optional<ModelDescription> config, ModelDescription& own) {
  if (!config || !config->is_language_model()) return;
  config->encoding.text.tokenizer = own.encoding.text.tokenizer;
  config->encoding.is_legacy = own.encoding.is_legacy;
  config->features = config->encoding.text.context = own.features;
  own = std::move(*config);
}

bool model_is_current(const std::filesystem::path& folder, std::uint64_t checkpoint_steps, Monitor& monitor) {
  std::error_code missing;
  if (!exists(folder / weights_name_in(folder), missing)) return false;
  if (const std::optional<std::uint64_t> steps = steps_of_model_in(folder, monitor)) return *steps >= checkpoint_steps;
  return !exists(folder / kResultName, missing) && !exists(folder / kOwnedFilesName, missing);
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

void require_floats(const std::string& file, const StoredTensor& tensor) {
  constexpr std::array kFloats{ElementType::float32, ElementType::float64, ElementType::float16, ElementType::bfloat16};
  if (std::ranges::count(kFloats, tensor.type) > 0) return;
  refuse("{} holds {} as {}; weights must be float32, float64, float16 or bfloat16", file, tensor.name,
         name_of(tensor.type));
}

void require_shape(const std::string& file, const StoredTensor& tensor, const Parameter& parameter) {
  if (std::ranges::equal(tensor.shape, parameter.shape)) return;
  if (parameter.name.starts_with(kAdapterPrefix)) {
    refuse(
        "{} holds {} with the shape [{}], but its rank and its base need [{}]; is that the base that it was trained "
        "on?",
        file, tensor.name, fmt::join(tensor.shape, ", "), fmt::join(parameter.shape, ", "));
  }
  refuse(
      "{} holds {} with the shape [{}], but the model needs [{}]; check --model and the data's features, or for "
      "other classes see --new-head",
      file, tensor.name, fmt::join(tensor.shape, ", "), fmt::join(parameter.shape, ", "));
}

bool is_smaller_token_table(const StoredTensor& tensor, const Parameter& parameter, std::size_t vocabulary) {
  const std::string& name = parameter.name;
  const bool is_of_tokens =
      name.ends_with(".wte.weight") || name.ends_with(".embed_tokens.weight") || name == "lm_head.weight";
  return is_of_tokens && tensor.shape.size() == 2 && tensor.size() > 0 && tensor.shape[0] < vocabulary &&
         tensor.shape[1] == parameter.shape[1];
}

// A new token starts as the mean of the others, which hardly changes what the model predicts.
void fill_with_mean_row(const StoredTensor& table, std::size_t first, std::span<float> values) {
  const std::size_t width = table.shape[1];
  std::vector<double> sums(width);
  std::vector<float> row(width);
  for (std::size_t index = 0; index < table.shape[0]; ++index) {
    table.read(index * width, row);
    std::ranges::transform(sums, row, sums.begin(), std::plus());
  }
  for (float& value : values) value = static_cast<float>(sums[first++ % width] / static_cast<double>(table.shape[0]));
  // Rounded as the file's own rows are, so that a base has one hash whichever type a device keeps it in.
  std::vector<float> rounded(values.size());
  narrow(values, storage_for(table.type), rounded.data());
  widen(storage_for(table.type), rounded.data(), values);
}

}  // namespace

Metadata model_metadata(const ModelDescription& description) {
  return {{"format", "pt"}, {kDescriptionKey, to_json_text(description)}};
}

std::optional<std::uint64_t> steps_of_model_in(const std::filesystem::path& folder, Monitor& monitor) {
  const Metadata metadata = read_safetensors_metadata(weights_files_in(folder, monitor).front(), monitor);
  // An earlier release counted the steps only in the result, and so does a model that another program has saved again.
  return metadata.contains(kStepsKey) ? parse_count(metadata.at(kStepsKey), kStepsKey) : steps_of_finished_run(folder);
}

std::optional<ModelDescription> description_in(const std::string& file, const Metadata& metadata,
                                               const std::vector<StoredTensor>& tensors) {
  const auto found = metadata.find(kDescriptionKey);
  if (found == metadata.end()) return {};
  const std::string fault = find_json_fault(found->second, max_description_tokens(tensors));
  if (!fault.empty()) refuse_description(file, fault);
  ModelDescription description = parse_model_description(found->second, file);
  if (const std::optional<std::size_t> width = input_width_of(tensors);
      width && !description.input().is_image() && !names_custom_model(description.layers) &&
      description.encoding.embedded_columns() == 0 && *width != description.features) {
    refuse_description(file, fmt::format("it has {}, and the tensors take {}",
                                         format_count(description.features, "feature"), format_count(*width)));
  }
  return description;
}

// What another program has saved again, perhaps with other weights, carries a checksum that was never meant for it.
const SafetensorsFile& ModelFile::open(const std::filesystem::path& path, MemoryBudget& memory, Monitor& monitor) {
  const SafetensorsFile& file = files_.emplace_back(path, memory, monitor);
  if (file.has_our_header() && !matches_its_checksum(file, monitor))
    refuse("{} is damaged: it does not match its checksum; copy it again, or use an earlier checkpoint", file.name());
  return file;
}

void ModelFile::open_parts(const Checkpoint& manifest, MemoryBudget& memory, Monitor& monitor) {
  tensors_ = manifest.tensors();
  std::map<std::pair<std::string, ElementType>, StoredTensor*> named;
  for (StoredTensor& tensor : tensors_) named[{tensor.name, tensor.type}] = &tensor;
  for (std::size_t part = 0; const std::uint64_t checksum : manifest.parts()) {
    const std::filesystem::path path = part_path(manifest.name(), part++, manifest.parts().size());
    if (std::error_code missing; !exists(path, missing)) {
      refuse("the checkpoint {} is sharded, and {} is not here; copy that folder's files from the run's other hosts",
             manifest.name(), path.string());
    }
    const std::vector<StoredTensor>& slices = open(path, memory, monitor).tensors();
    if (slices.empty() || !std::ranges::equal(slices.back().bytes, std::as_bytes(std::span(&checksum, 1))))
      refuse("{} is no part of {}; use an earlier checkpoint", path.string(), manifest.name());
    for (const StoredTensor& piece : slices) {
      const auto [name, first] = origin_of_slice(piece.name);
      if (const auto whole = named.find({name, piece.type}); whole != named.end() && piece.size() > 0)
        whole->second->slices[first] = piece.bytes;
    }
  }
  for (const StoredTensor& tensor : tensors_) {
    std::size_t end = 0;
    for (const auto& [first, bytes] : tensor.slices)
      end = first == end ? end + bytes.size() / size_of(tensor.type) : tensor.size() + 1;
    if (end != tensor.size()) refuse("the parts of {} do not make up {}", manifest.name(), tensor.name);
  }
}

void ModelFile::index_weights() {
  weights_ = weights_by_name(tensors_);
  stored_types_ = stored_types_of(weights_);
}

std::optional<ModelFile> ModelFile::of_config(const std::filesystem::path& path, Monitor& monitor) {
  const bool is_config = path.filename() == kHubConfigName;
  const std::filesystem::path folder = is_config ? path.parent_path() : path;
  std::error_code missing;
  if (!is_config && (exists(folder / weights_name_in(folder), missing) || exists(folder / kOwnedFilesName, missing)))
    return {};
  ModelFile file;
  file.description_ = read_hub_config(folder, monitor);
  if (!file.description_) return {};
  file.name_ = path;
  file.is_foreign_ = true;
  file.stored_types_[kEveryTensor] = storage_in_hub_config(folder, monitor);
  return file;
}

ModelFile::ModelFile(const std::filesystem::path& path, MemoryBudget& memory, Monitor& monitor) {
  for (const std::filesystem::path& part : weights_files_in(newest_weights_in(path, monitor), monitor))
    std::ranges::copy(open(part, memory, monitor).tensors(), std::back_inserter(tensors_));
  name_ = files_.size() == 1 ? files_.front().name() : path.string();
  const Metadata& metadata = files_.front().metadata();
  if (Checkpoint::is_manifest(metadata)) open_parts(Checkpoint(name_, {metadata}), memory, monitor);
  description_ = description_in(files_.front().name(), metadata, tensors_);
  is_foreign_ = !description_;
  const bool is_folder = files_.front().name() != path;
  if (description_) adapter_ = description_->adapter;
  if (const std::filesystem::path file = files_.front().name(); file.filename() == kAdapterName)
    adapter_ = read_peft_config(file.parent_path(), tensors_, adapter_, monitor);
  if (adapter_) {
    index_weights();
    return;
  }
  // A Sequential's file may well lie beside a config.json that has nothing to do with it.
  if (!description_ && (is_folder || (path.filename() == kModelName && !input_width()))) {
    description_ = read_hub_config(is_folder ? path : path.parent_path(), monitor);
  } else if (description_ && description_->is_language_model() && is_folder) {
    follow_config(read_hub_config(path, monitor), *description_);
  }
  if (!description_ || description_->is_language_model())
    tidy_language_model(tensors_, description_ ? &*description_ : nullptr);
  if (is_foreign_ && description_ && description_->encoding.image.is_stretched) tidy_image_classifier(tensors_);
  index_weights();
}

std::optional<std::size_t> ModelFile::input_width() const { return input_width_of(tensors_); }

std::optional<std::size_t> ModelFile::outputs_of(const std::string& head) const {
  const auto weight = weights_.find(head + ".weight");
  return weight == weights_.end() || weight->second->size() == 0 || weight->second->shape.empty()
             ? std::nullopt
             : std::optional(weight->second->shape.front());
}

StoredTypes stored_types_of(const TensorsByName& tensors) {
  StoredTypes types;
  for (const auto& [name, tensor] : tensors) {
    if (storage_for(tensor->type) != Storage::fp32) types.emplace(name, storage_for(tensor->type));
  }
  return types;
}

void ModelFile::require_fit(std::span<const Parameter> parameters, const Changes& changes) const {
  const std::string& skipped = changes.new_head;
  TensorsByName unread = weights_;
  const auto is_skipped = [&](std::string_view name) { return !skipped.empty() && lies_under(name, skipped); };
  std::erase_if(unread, [&](const auto& entry) { return is_skipped(entry.first); });
  for (const Parameter& parameter : parameters) {
    const auto found = unread.find(parameter.name);
    // Files from before PyTorch counted batches lack the count.
    if (is_skipped(parameter.name) || (parameter.is_integer && found == unread.end())) continue;
    if (found == unread.end() && adapter_)
      refuse("the adapter {} has no tensor {} (it has {})", name_, parameter.name, list_names(tensors_));
    if (found == unread.end()) {
      refuse(
          "{} has no tensor {} (it has {}); the model must have the layers that were saved, under their names, or for "
          "a new last layer see --new-head",
          name_, parameter.name, list_names(tensors_));
    }
    const StoredTensor& tensor = *found->second;
    if (!parameter.is_integer) require_floats(name_, tensor);
    if (is_smaller_token_table(tensor, parameter, changes.vocabulary)) {
      if (!parameter.is_frozen())
        note(fmt::format("{} grows from {} to {}, and the new ones start as the mean of the rest", parameter.name,
                         format_count(tensor.shape[0]), format_count(parameter.shape[0], "token")));
    } else {
      require_shape(name_, tensor, parameter);
    }
    unread.erase(found);
  }
  if (!unread.empty() && adapter_)
    refuse("the adapter {} has the tensor {}, whose layer is not among the targets", name_, unread.begin()->first);
  if (!unread.empty()) {
    refuse("{} has the tensor {}, for which the model has no place; the model must have all the layers that were saved",
           name_, unread.begin()->second->name);
  }
}

void ModelFile::read(const Parameter& parameter, std::size_t first, std::span<float> values) const {
  const auto found = weights_.find(parameter.name);
  if (found == weights_.end()) return std::fill(values.begin(), values.end(), 0.0F);  // Batch norm's count.
  const StoredTensor& tensor = *found->second;
  const std::size_t stored = overlap({first, first + values.size()}, {0, tensor.size()}).size();
  if (stored > 0) tensor.read(first, values.first(stored));
  if (stored < values.size()) fill_with_mean_row(tensor, first + stored, values.subspan(stored));
  for (const SafetensorsFile& file : files_) file.release_pages();
  if (all_finite(values)) return;
  const auto bad = std::ranges::find_if(values, [](float value) { return !std::isfinite(value); });
  refuse("{} holds a weight that is not finite: element {} of {} is {}", name_, first + (bad - values.begin()),
         tensor.name, *bad);
}

}  // namespace lockstep
