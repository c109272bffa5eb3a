#include "checkpoint/checkpoint_file.hpp"

#include <algorithm>
#include <cstring>

#include "core/error.hpp"
#include "core/hash.hpp"
#include "core/json.hpp"

namespace lockstep {
namespace {

constexpr int kVersion = 1;
constexpr const char* kRunKey = "lockstep.checkpoint";
constexpr std::size_t kChecksumBytes = sizeof(std::uint64_t);

std::string tensor_name(const std::string& plane, const Parameter& parameter) {
  return plane.empty() ? parameter.name : fmt::format("{}{}.{}", kRunStatePrefix, plane, parameter.name);
}

std::string describe_run(const Settings& settings, const RunPosition& position) {
  Json run({{"version", kVersion},
            {"steps", position.steps},
            {"samples", position.samples},
            {"epoch", position.epoch},
            {"epoch_samples", position.epoch_samples},
            {"epoch_loss_sum", position.epoch_loss_sum},
            {"settings", settings}});
  if (const std::optional<BestEvaluation>& best = position.best) {
    run["best"] = {{"steps", best->steps}, {"loss", best->loss}, {"evaluations_since", best->evaluations_since}};
    run["stopped_early"] = position.stopped_early;
  }
  return json_line(run);
}

}  // namespace

CheckpointDraft::CheckpointDraft(const ModelDescription& model, std::span<const Parameter> parameters,
                                 std::span<const std::string> planes, const Settings& settings,
                                 const RunPosition& position) {
  for (const Parameter& parameter : parameters) ranges_.push_back(parameter.range);
  std::vector<Tensor> tensors;
  for (const std::string& plane : planes) {
    for (const Parameter& parameter : parameters) {
      tensors.push_back({tensor_name(plane, parameter), ElementType::float32, parameter.shape});
    }
  }
  tensors.push_back({fmt::format("{}checksum", kRunStatePrefix), ElementType::uint8, {kChecksumBytes}});
  Metadata metadata = model_metadata(model);
  metadata[kRunKey] = describe_run(settings, position);

  const std::string header = safetensors_header(tensors, metadata);
  std::size_t end = header.size();
  for (const Tensor& tensor : tensors) {
    tensor_starts_.push_back(end);
    end += array_bytes(tensor.type, tensor.shape).value();
  }
  bytes_ = allocate_host(end);
  header.copy(bytes_.as<char>().data(), header.size());
}

void CheckpointDraft::fill(std::size_t plane, std::size_t first, std::span<const float> values) {
  const std::size_t end = first + values.size();
  for (auto range = std::ranges::upper_bound(ranges_, first, {}, &Range::end);
       range != ranges_.end() && range->begin < end; ++range) {
    const Range shared{std::max(first, range->begin), std::min(end, range->end)};
    const std::size_t start = tensor_starts_[plane * ranges_.size() + (range - ranges_.begin())];
    std::memcpy(&bytes_.as<std::byte>()[start + (shared.begin - range->begin) * sizeof(float)],
                &values[shared.begin - first], shared.size() * sizeof(float));
  }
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
  const auto entry = file_.metadata().find(kRunKey);
  try {
    const Json run = Json::parse(entry == file_.metadata().end() ? "{}" : entry->second);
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
    settings_ = run.at("settings").get<Settings>();
  } catch (const Json::exception& error) {
    refuse("{} does not describe a run: {}", name, error.what());
  }
}

void Checkpoint::read_plane(const std::string& plane, std::span<const Parameter> parameters,
                            std::span<float> flat) const {
  for (const Parameter& parameter : parameters) {
    const std::string wanted = tensor_name(plane, parameter);
    const auto tensor = std::ranges::find(file_.tensors(), wanted, &Tensor::name);
    if (tensor == file_.tensors().end() || tensor->type != ElementType::float32 || tensor->shape != parameter.shape) {
      refuse("{} lacks the tensor {}, or has it in another shape or type", name(), wanted);
    }
    std::memcpy(&flat[parameter.range.begin], tensor->bytes.data(), tensor->bytes.size());
  }
}

}  // namespace lockstep
