#pragma once

// model.safetensors: the weights under PyTorch's names, and in the metadata what `eval` needs to use them.

#include <deque>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/safetensors.hpp"
#include "core/parameter.hpp"
#include "data/labels.hpp"
#include "data/normalization.hpp"

namespace lockstep {

struct ModelDescription {
  std::string layers;  ///< As in `--model`.
  std::size_t features = 0;
  Task task;
  Normalization normalization;
  Encoding encoding;

  Shape input() const { return encoding.image.shape.is_image() ? encoding.image.shape : Shape{features}; }
  bool takes_text() const { return encoding.text.context > 0; }
};

std::string to_json_text(const ModelDescription& description);
/// `origin` names the file in messages.
ModelDescription parse_model_description(std::string_view json, const std::string& origin);

[[noreturn]] void refuse_description(const std::string& origin, std::string_view cause);

/// Empty for a file that lockstep did not write. Refuses one that does not fit the file's tensors.
std::optional<ModelDescription> description_in(const SafetensorsFile& file);

/// Starts the names of a checkpoint's tensors that are not weights, so that it can serve as a weights file.
inline constexpr std::string_view kRunStatePrefix = "lockstep.";
inline constexpr const char* kChecksumName = "lockstep.checksum";

Metadata model_metadata(const ModelDescription& description);

/// Commits the file. Throws a `storage` error.
void save_model(AtomicFile&& file, const ModelDescription& description, std::span<const Parameter> parameters,
                std::vector<float> weights, Monitor& monitor);

/// A weights file, ours or PyTorch's, or a folder that has one, or several and their index.
/// It is opened once, so it may be a pipe. Its checksum, if any, is verified.
class ModelFile {
 public:
  ModelFile(const std::filesystem::path& path, MemoryBudget& memory, Monitor& monitor);

  /// Empty unless lockstep wrote the file, or its folder has a config.json.
  const std::optional<ModelDescription>& description() const { return description_; }

  /// The features that the tensors take, if their names are those of a Sequential.
  std::optional<std::size_t> input_width() const;

  /// The outputs of the layer named `head`, if the file has that.
  std::optional<std::size_t> outputs_of(const std::string& head) const;

  /// Fills each parameter's range of `weights`, but for those under the name `skipped`, if that is given. Refuses a
  /// tensor that is missing, extra, misshapen or not finite.
  void read_weights(std::span<const Parameter> parameters, std::span<float> weights,
                    const std::string& skipped = "") const;

 private:
  std::string name_;
  std::deque<SafetensorsFile> files_;
  std::vector<StoredTensor> tensors_;  ///< Of all the files.
  std::optional<ModelDescription> description_;
};

}  // namespace lockstep
