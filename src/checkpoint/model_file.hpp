#pragma once

// model.safetensors: the weights under PyTorch's names, and in the metadata their `ModelDescription`.

#include <deque>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/model_description.hpp"
#include "checkpoint/safetensors.hpp"
#include "core/parameter.hpp"

namespace lockstep {

class Checkpoint;

/// After how many steps the model in a run's folder was saved, if that is known.
std::optional<std::uint64_t> steps_of_model_in(const std::filesystem::path& folder, Monitor& monitor);

/// Empty for a file that lockstep did not write. Refuses one that does not fit the file's tensors.
std::optional<ModelDescription> description_in(const std::string& file, const Metadata& metadata,
                                               const std::vector<StoredTensor>& tensors);

/// Starts the names of a checkpoint's tensors that are not weights, so that it can serve as a weights file.
inline constexpr std::string_view kRunStatePrefix = "lockstep.";
inline constexpr const char* kStepsKey = "lockstep.steps";
inline constexpr const char* kChecksumName = "lockstep.checksum";

Metadata model_metadata(const ModelDescription& description);

using TensorsByName = std::map<std::string_view, const StoredTensor*>;
StoredTypes stored_types_of(const TensorsByName& tensors);

/// A weights file, ours or PyTorch's, or a folder that has one, or several and their index. Of a run's folder
/// it is the newest weights, which may be a checkpoint's.
/// It is opened once, so it may be a pipe. Its checksum, if any, is verified.
class ModelFile {
 public:
  ModelFile(const std::filesystem::path& path, MemoryBudget& memory, Monitor& monitor);

  /// For a plan: a model without tensors, if `path` is a config.json or a folder that has that and no weights.
  static std::optional<ModelFile> of_config(const std::filesystem::path& path, Monitor& monitor);

  const std::string& name() const { return name_; }
  bool has_weights() const { return !files_.empty(); }

  /// Empty unless lockstep wrote the file, or its folder has a config.json.
  const std::optional<ModelDescription>& description() const { return description_; }

  /// The features that the tensors take, if their names are those of a Sequential.
  std::optional<std::size_t> input_width() const;

  /// The outputs of the layer named `head`, if the file has that.
  std::optional<std::size_t> outputs_of(const std::string& head) const;

  /// Nothing unless its tensors are an adapter's.
  const std::optional<AdapterDescription>& adapter() const { return adapter_; }

  /// Whether another program wrote it.
  bool is_foreign() const { return is_foreign_; }

  const StoredTypes& stored_types() const { return stored_types_; }

  /// How the model may differ from the one that was saved.
  struct Changes {
    std::string new_head;        ///< The tensors under this name, if it is given, are left as they are.
    std::size_t vocabulary = 0;  ///< Tables of tokens may grow to this many rows.
  };

  /// Refuses a tensor that is missing, extra or misshapen.
  void require_fit(std::span<const Parameter> parameters, const Changes& changes) const;

  /// Gives the values of a parameter that fits, from `first` on. Refuses one that is not finite.
  void read(const Parameter& parameter, std::size_t first, std::span<float> values) const;

 private:
  ModelFile() = default;
  const SafetensorsFile& open(const std::filesystem::path& path, MemoryBudget& memory, Monitor& monitor);
  void open_parts(const Checkpoint& manifest, MemoryBudget& memory, Monitor& monitor);
  void index_weights();

  std::string name_;
  std::deque<SafetensorsFile> files_;
  std::vector<StoredTensor> tensors_;  ///< Of all the files.
  TensorsByName weights_;              ///< By the names that a model gives them.
  StoredTypes stored_types_;
  std::optional<ModelDescription> description_;
  std::optional<AdapterDescription> adapter_;
  bool is_foreign_ = false;
};

}  // namespace lockstep
