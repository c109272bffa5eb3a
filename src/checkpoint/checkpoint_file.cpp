#include "checkpoint/checkpoint_file.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <fstream>
#include <functional>

#include "core/error.hpp"
#include "core/hash.hpp"
#include "core/json.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr int kShardedVersion = 3;
constexpr int kBatchOriginVersion = 4;
constexpr int kVersion = kBatchOriginVersion;
constexpr const char* kRunKey = "lockstep.checkpoint";
constexpr const char* kTensorsKey = "lockstep.tensors";

std::vector<StoredTensor> with_checksum(std::vector<StoredTensor> tensors) {
  tensors.push_back({kChecksumName, ElementType::uint8, {kChecksumBytes}});
  return tensors;
}

std::vector<StoredTensor> tensors_of(const CheckpointLayout& layout) {
  std::vector<StoredTensor> tensors;
  for (const CheckpointEntry& entry : entries_of(layout))
    tensors.push_back({entry.name, element_type_of(entry.parameter->storage), entry.parameter->shape});
  return tensors;
}

Metadata metadata_of(const CheckpointLayout& layout, const RunPosition& position,
                     std::span<const std::uint64_t> parts = {}) {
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
  if (!parts.empty()) run["version"] = kShardedVersion;
  if (!position.inherited_from.empty()) run["inherited_from"] = position.inherited_from;
  if (!position.speeds.empty()) run["speeds"] = position.speeds;
  if (const BatchOrigin& origin = position.batch_origin; origin.steps > 0) {
    run["batch_origin"] = {{"steps", origin.steps}, {"samples", origin.samples}};
    run["version"] = kBatchOriginVersion;
  }
  for (const std::uint64_t checksum : parts) run["parts"].push_back(format_hash(checksum));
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
  const std::vector<StoredTensor> tensors = with_checksum(tensors_of(layout));
  std::uint64_t bytes = safetensors_header(tensors, metadata_of(layout, {})).size();
  for (const StoredTensor& tensor : tensors) bytes += array_bytes(tensor.type, tensor.shape).value();
  return bytes;
}

std::uint64_t model_bytes(const CheckpointLayout& layout) {
  std::vector<Parameter> in_fp32(layout.parameters.begin(), layout.parameters.end());
  for (Parameter& parameter : in_fp32) parameter.storage = Storage::fp32;
  return checkpoint_bytes({layout.model, in_fp32, {""}});
}

std::vector<CheckpointEntry> entries_of(const CheckpointLayout& layout) {
  std::vector<CheckpointEntry> entries;
  for (std::size_t buffer = 0; buffer < layout.buffers.size(); ++buffer) {
    const std::string prefix = buffer == 0 ? "" : fmt::format("{}{}.", kRunStatePrefix, layout.buffers[buffer]);
    for (const Parameter& parameter : layout.parameters) {
      if (!parameter.is_frozen()) entries.push_back({prefix + parameter.name, buffer, &parameter});
    }
  }
  // The widest first, so that each tensor is aligned.
  for (const Storage storage : {Storage::fp32, Storage::bf16, Storage::f16}) {
    for (const Parameter& parameter : layout.parameters) {
      if (parameter.is_frozen() && parameter.storage == storage) entries.push_back({parameter.name, 0, &parameter});
    }
  }
  return entries;
}

std::string whole_checkpoint_header(const CheckpointLayout& layout, const RunPosition& position) {
  return safetensors_header(with_checksum(tensors_of(layout)), metadata_of(layout, position));
}

std::string manifest_header(const CheckpointLayout& layout, const RunPosition& position,
                            std::span<const std::uint64_t> parts) {
  Metadata metadata = metadata_of(layout, position, parts);
  metadata[kTensorsKey] = safetensors_header(tensors_of(layout), {}).substr(sizeof(std::uint64_t));
  return safetensors_header(with_checksum({}), metadata);
}

std::string part_header(std::span<const EntrySlice> slices) {
  std::vector<StoredTensor> tensors;
  for (const EntrySlice& part : slices) {
    tensors.push_back({fmt::format("{}@{}", part.entry->name, part.elements.begin),
                       element_type_of(part.entry->parameter->storage),
                       {part.elements.size()}});
  }
  return safetensors_header(with_checksum(std::move(tensors)), {});
}

std::pair<std::string, std::size_t> origin_of_slice(const std::string& name) {
  const std::size_t mark = std::min(name.rfind('@'), name.size());
  return {name.substr(0, mark), mark == name.size() ? 0 : parse_count(name.substr(mark + 1), name)};
}

std::optional<std::uint64_t> checksum_if_sound(const std::filesystem::path& path, Monitor& monitor) {
  monitor.phase("reading " + path.string());
  std::error_code error;
  const std::size_t size = file_size(path, error);
  if (error || size <= kChecksumBytes) return {};
  std::ifstream file(path, std::ios::binary);
  std::vector<char> buffer(std::min(size, kHashPieceBytes));
  StreamingHash hash;
  for_each_run(size - kChecksumBytes, buffer.size(), [&](Range piece) {
    file.read(buffer.data(), static_cast<std::streamsize>(piece.size()));
    hash.add(std::as_bytes(std::span(buffer).first(piece.size())), monitor);
  });
  std::uint64_t stored = 0;
  file.read(reinterpret_cast<char*>(&stored), kChecksumBytes);
  return file && stored == hash.value() ? std::optional(stored) : std::nullopt;
}

bool Checkpoint::is_manifest(const Metadata& metadata) { return metadata.contains(kTensorsKey); }

Checkpoint::Checkpoint(std::string name, SafetensorsHeader header) : name_(std::move(name)) {
  const auto entry = header.metadata.find(kRunKey);
  try {
    const SortedJson run = SortedJson::parse(entry == header.metadata.end() ? "{}" : entry->second);
    if (run.at("version") > kVersion) {
      refuse("{} is in version {} of the format, and this lockstep reads up to {}; upgrade lockstep", name_,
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
    position_.inherited_from = run.value("inherited_from", "");
    position_.speeds = run.value("speeds", RankSpeeds());
    if (const auto origin = run.find("batch_origin"); origin != run.end())
      position_.batch_origin = {origin->at("steps"), origin->at("samples")};
    if (position_.batch_origin.steps > position_.steps)
      refuse("{} does not describe a run: its batches begin after its last step", name_);
    settings_ = run.at("settings").get<Settings>();
    options_ = run.value("options", Settings());
    if (run.contains("files")) files_ = run["files"].get<FileSelections>();
    precision_used_ = run.value("precision_used", "");
    micro_batch_size_ = run.value("micro_batch_size", std::uint64_t{0});
    for (const std::string& text : run.value("parts", std::vector<std::string>()))
      std::from_chars(text.data(), text.data() + text.size(), parts_.emplace_back(), 16);
  } catch (const Json::exception& error) {
    refuse("{} does not describe a run: {}", name_, error.what());
  }
  tensors_ = is_manifest(header.metadata) ? parse_safetensors_header(header.metadata[kTensorsKey], name_).tensors
                                          : std::move(header.tensors);
  std::optional<ModelDescription> model = description_in(name_, header.metadata, tensors_);
  if (!model) refuse("{} does not describe a model", name_);
  model_ = std::move(*model);
  // Earlier checkpoints lack the count, and all their samples are windows.
  if (position_.tokens == 0) position_.tokens = position_.samples * model_.encoding.text.context;
}

StoredTypes Checkpoint::stored_types() const {
  TensorsByName named;
  for (const StoredTensor& tensor : tensors_) named[tensor.name] = &tensor;
  return stored_types_of(named);
}

}  // namespace lockstep
