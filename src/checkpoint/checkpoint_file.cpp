#include "checkpoint/checkpoint_file.hpp"

#include <algorithm>
#include <cstring>
#include <functional>

#include "core/error.hpp"
#include "core/hash.hpp"
#include "core/json.hpp"

namespace lockstep {
namespace {

constexpr int kVersion = 2;
constexpr const char* kRunKey = "lockstep.checkpoint";
constexpr std::size_t kChecksumBytes = sizeof(std::uint64_t);

std::string tensor_name(const std::string& buffer, const Parameter& parameter) {
  return buffer.empty() ? parameter.name : fmt::format("{}{}.{}", kRunStatePrefix, buffer, parameter.name);
}

std::vector<StoredTensor> tensors_of(const CheckpointLayout& layout) {
  std::vector<StoredTensor> tensors;
  for (const std::string& buffer : layout.buffers) {
    for (const Parameter& parameter : layout.parameters) {
      if (!parameter.is_frozen())
        tensors.push_back({tensor_name(buffer, parameter), ElementType::float32, parameter.shape});
    }
  }
  // The widest first, so that each tensor is aligned.
  for (const Storage storage : {Storage::fp32, Storage::bf16, Storage::f16}) {
    for (const Parameter& parameter : layout.parameters) {
      if (parameter.is_frozen() && parameter.storage == storage)
        tensors.push_back({parameter.name, element_type_of(storage), parameter.shape});
    }
  }
  tensors.push_back({kChecksumName, ElementType::uint8, {kChecksumBytes}});
  return tensors;
}

Metadata metadata_of(const CheckpointLayout& layout, const RunPosition& position) {
  // A file carries the lowest version that can hold it. Version 1 has all tensors in fp32, each with optimizer state.
  Json run({{"version", std::ranges::any_of(layout.parameters, &Parameter::is_frozen) ? 2 : 1},
            {"steps", position.steps},
            {"samples", position.samples},
            {"epoch", position.epoch},
            {"epoch_samples", position.epoch_samples},
            {"epoch_loss_sum", position.epoch_loss_sum},
            {"settings", layout.settings},
            {"options", layout.options},
            {"precision_used", layout.precision_used},
            {"micro_batch_size", layout.micro_batch_size}});
  if (const std::optional<BestEvaluation>& best = position.best) {
    run["best"] = {{"steps", best->steps}, {"loss", best->loss}, {"evaluations_since", best->evaluations_since}};
    run["stopped_early"] = position.stopped_early;
  }
  if (position.evaluation_is_due) run["evaluation_is_due"] = true;
  if (position.tokens > 0) run["tokens"] = position.tokens;
  if (position.updates) run["updates"] = *position.updates;
  if (layout.files) run["files"] = SortedJson(*layout.files);
  Metadata metadata = model_metadata(layout.model);
  metadata[kRunKey] = json_line(run);
  return metadata;
}

}  // namespace

void require_readable(const CheckpointLayout& layout) {
  const Metadata metadata = metadata_of(layout, {});
  require_readable_header(tensors_of(layout), metadata);
  if (parse_model_description(to_json_text(layout.model), "a checkpoint").encoding == layout.model.encoding) return;
  refuse("this model could not be read back, since the name of a column or a class is not UTF-8; rename it");
}

std::uint64_t checkpoint_bytes(const CheckpointLayout& layout) {
  const std::vector<StoredTensor> tensors = tensors_of(layout);
  std::uint64_t bytes = safetensors_header(tensors, metadata_of(layout, {})).size();
  for (const StoredTensor& tensor : tensors) bytes += array_bytes(tensor.type, tensor.shape).value();
  return bytes;
}

CheckpointDraft::CheckpointDraft(const CheckpointLayout& layout, const RunPosition& position) {
  std::ranges::copy_if(layout.parameters, std::back_inserter(parameters_), std::not_fn(&Parameter::is_frozen));
  const std::vector<StoredTensor> tensors = tensors_of(layout);
  const std::string header = safetensors_header(tensors, metadata_of(layout, position));
  std::size_t end = header.size();
  for (const StoredTensor& tensor : tensors) {
    tensor_starts_.push_back(end);
    end += array_bytes(tensor.type, tensor.shape).value();
  }
  bytes_ = allocate_host(end);
  header.copy(bytes_.as<char>().data(), header.size());
  for (std::size_t i = layout.buffers.size() * parameters_.size(); i + 1 < tensors.size(); ++i)
    frozen_[tensors[i].name] = slice(bytes_.as<std::byte>(), {tensor_starts_[i], tensor_starts_[i + 1]});
}

void CheckpointDraft::fill(std::size_t buffer, std::size_t first, std::span<const float> values) {
  const Range given{first, first + values.size()};
  for (auto parameter =
           std::ranges::upper_bound(parameters_, first, {}, [](const Parameter& p) { return p.range.end; });
       parameter != parameters_.end() && parameter->range.begin < given.end; ++parameter) {
    const Range shared = overlap(given, parameter->range);
    std::byte* const tensor =
        &bytes_.as<std::byte>()[tensor_starts_[buffer * parameters_.size() + (parameter - parameters_.begin())]];
    const std::size_t run = parameter->is_transposed ? 1 : shared.size();
    for (std::size_t at = shared.begin; at < shared.end; at += run) {
      std::memcpy(tensor + parameter->place_in_file(at - parameter->range.begin) * sizeof(float), &values[at - first],
                  run * sizeof(float));
    }
  }
}

std::span<const float> CheckpointDraft::weights(const Parameter& parameter) const {
  const auto place = std::ranges::lower_bound(parameters_, parameter.id, {}, &Parameter::id) - parameters_.begin();
  return bytes_.floats().subspan(tensor_starts_[place] / sizeof(float), parameter.size());
}

Buffer CheckpointDraft::seal() && {
  const std::uint64_t checksum = hash_bytes(bytes_.as<std::byte>().first(tensor_starts_.back()));
  std::memcpy(&bytes_.as<std::byte>()[tensor_starts_.back()], &checksum, kChecksumBytes);
  return std::move(bytes_);
}

bool has_sound_checksum(std::span<const std::byte> file) {
  if (file.size() <= kChecksumBytes) return false;
  const std::uint64_t checksum = hash_bytes(file.first(file.size() - kChecksumBytes));
  return std::memcmp(file.last(kChecksumBytes).data(), &checksum, kChecksumBytes) == 0;
}

Checkpoint::Checkpoint(const std::string& name, Buffer file) : file_(name, std::move(file)) {
  for (const StoredTensor& tensor : file_.tensors()) tensors_[tensor.name] = &tensor;
  const auto entry = file_.metadata().find(kRunKey);
  try {
    const SortedJson run = SortedJson::parse(entry == file_.metadata().end() ? "{}" : entry->second);
    if (run.at("version") > kVersion) {
      refuse("{} is in version {} of the format, and this lockstep reads up to {}; upgrade lockstep", name,
             run["version"].dump(), kVersion);
    }
    position_ = {run.at("steps"), run.at("samples"), run.at("epoch"), run.at("epoch_samples"),
                 run.at("epoch_loss_sum")};
    if (const auto best = run.find("best"); best != run.end()) {
      position_.best = BestEvaluation{best->at("steps"), best->at("loss"), best->at("evaluations_since")};
      position_.stopped_early = run.at("stopped_early");
    }
    position_.evaluation_is_due = run.value("evaluation_is_due", false);
    if (run.contains("updates")) position_.updates = run["updates"].get<std::uint64_t>();
    position_.tokens = run.value("tokens", std::uint64_t{0});
    settings_ = run.at("settings").get<Settings>();
    options_ = run.value("options", Settings());
    if (run.contains("files")) files_ = run["files"].get<FileSelections>();
    precision_used_ = run.value("precision_used", "");
    micro_batch_size_ = run.value("micro_batch_size", std::uint64_t{0});
  } catch (const Json::exception& error) {
    refuse("{} does not describe a run: {}", name, error.what());
  }
  std::optional<ModelDescription> model = description_in(file_);
  if (!model) refuse("{} does not describe a model", name);
  model_ = std::move(*model);
  // Earlier checkpoints lack the count, and all their samples are windows.
  if (position_.tokens == 0) position_.tokens = position_.samples * model_.encoding.text.context;
}

const StoredTensor& Checkpoint::tensor_for(const std::string& buffer, const Parameter& parameter) const {
  const std::string wanted = tensor_name(buffer, parameter);
  const StoredTensor* const tensor = tensors_.contains(wanted) ? tensors_.at(wanted) : nullptr;
  if (tensor == nullptr || tensor->type != element_type_of(storage_for(tensor->type)) ||
      tensor->shape != parameter.shape)
    refuse("{} lacks the tensor {}, or has it in another shape or type", name(), wanted);
  return *tensor;
}

StoredTypes Checkpoint::stored_types() const { return stored_types_of(tensors_); }

std::vector<float> Checkpoint::read_weight(const Parameter& parameter) const {
  std::vector<float> values(parameter.size());
  tensor_for("", parameter).read(0, values);
  return values;
}

void Checkpoint::read_buffer(const std::string& buffer, std::span<const Parameter> parameters,
                             std::span<float> flat) const {
  for (const Parameter& parameter : parameters) {
    if (parameter.is_frozen()) continue;
    tensor_for(buffer, parameter).read(0, slice(flat, parameter.range));
    parameter.from_file_order(slice(flat, parameter.range));
  }
}

}  // namespace lockstep
