#include "checkpoint/model_file.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr const char* kDescriptionKey = "lockstep";

using TensorsByName = std::map<std::string_view, const Tensor*>;

// DistributedDataParallel puts "module." before every name.
TensorsByName by_name(const std::vector<Tensor>& tensors) {
  constexpr std::string_view kPrefix = "module.";
  const bool wrapped =
      std::ranges::all_of(tensors, [&](const Tensor& tensor) { return tensor.name.starts_with(kPrefix); });
  TensorsByName named;
  for (const Tensor& tensor : tensors)
    named[std::string_view(tensor.name).substr(wrapped ? kPrefix.size() : 0)] = &tensor;
  return named;
}

std::string list_names(const std::vector<Tensor>& tensors) {
  std::vector<std::string> names;
  for (const Tensor& tensor : tensors) names.push_back(tensor.name);
  return names.empty() ? "none" : format_list(names, 8);
}

void read_tensor(const std::string& file, const Tensor& tensor, const Parameter& parameter, std::span<float> weights) {
  constexpr std::array kFloats{ElementType::float32, ElementType::float64, ElementType::float16, ElementType::bfloat16};
  if (std::ranges::find(kFloats, tensor.type) == kFloats.end()) {
    refuse("{} holds {} as {}; weights must be float32, float64, float16 or bfloat16", file, tensor.name,
           name_of(tensor.type));
  }
  if (!std::ranges::equal(tensor.shape, parameter.shape)) {
    refuse("{} holds {} with the shape [{}], but the model needs [{}]; check --model and the data's features", file,
           tensor.name, fmt::join(tensor.shape, ", "), fmt::join(parameter.shape, ", "));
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
}

}  // namespace

Metadata model_metadata(const ModelDescription& description) {
  return {{"format", "pt"}, {kDescriptionKey, to_json_text(description)}};
}

void save_model(AtomicFile&& file, const ModelDescription& description, std::span<const Parameter> parameters,
                std::span<const float> weights, Monitor& monitor) {
  std::vector<Tensor> tensors;
  for (const Parameter& parameter : parameters) {
    tensors.push_back(
        {parameter.name, ElementType::float32, parameter.shape, std::as_bytes(slice(weights, parameter.range))});
  }
  write_safetensors(std::move(file), tensors, model_metadata(description), monitor);
}

struct ModelFile::Contents {
  SafetensorsFile file;
  std::optional<ModelDescription> description;
};

ModelFile::ModelFile(const std::filesystem::path& path, MemoryBudget& memory, Monitor& monitor)
    : contents_(std::make_unique<Contents>(Contents{.file = {path, memory, monitor}})) {
  const Metadata& metadata = contents_->file.metadata();
  if (const auto found = metadata.find(kDescriptionKey); found != metadata.end()) {
    contents_->description = parse_model_description(found->second, path.string());
  }
}

ModelFile::~ModelFile() = default;

const std::optional<ModelDescription>& ModelFile::description() const { return contents_->description; }

void ModelFile::read_weights(std::span<const Parameter> parameters, std::span<float> weights) const {
  const SafetensorsFile& file = contents_->file;
  TensorsByName unread = by_name(file.tensors());
  std::erase_if(unread, [](const auto& entry) { return entry.first.starts_with(kRunStatePrefix); });
  for (const Parameter& parameter : parameters) {
    const auto found = unread.find(parameter.name);
    if (found == unread.end()) {
      refuse("{} has no tensor {} (it has {}); --model must list the layers of the torch.nn.Sequential that was saved",
             file.name(), parameter.name, list_names(file.tensors()));
    }
    read_tensor(file.name(), *found->second, parameter, weights);
    unread.erase(found);
  }
  if (!unread.empty()) {
    refuse("{} has the tensor {}, for which the model has no place; --model must list all the layers that were saved",
           file.name(), unread.begin()->second->name);
  }
}

}  // namespace lockstep
