#pragma once

// checkpoint-STEP.safetensors, in memory. docs/checkpoints.md has the format.

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/model_file.hpp"
#include "checkpoint/safetensors.hpp"
#include "data/file_selection.hpp"

namespace lockstep {

/// The evaluation with the lowest loss so far, in a run with `--patience`.
struct BestEvaluation {
  std::uint64_t steps = 0;
  double loss = 0;
  std::uint64_t evaluations_since = 0;

  bool operator==(const BestEvaluation&) const = default;
};

/// Where a run stands after a step. It knows nothing of ranks.
struct RunPosition {
  std::uint64_t steps = 0;
  std::uint64_t samples = 0;

  // The latest epoch, counted from 0, and the sums over as much of it as has run.
  std::uint64_t epoch = 0;
  std::uint64_t epoch_samples = 0;
  double epoch_loss_sum = 0;

  std::optional<BestEvaluation> best;
  bool stopped_early = false;  ///< Patience has run out, and the run is finished.

  bool evaluation_is_due = false;  ///< The one that follows this step has not finished.

  /// The steps whose gradients have been applied, if an error has left fewer in flight than --staleness allows.
  std::optional<std::uint64_t> updates;

  std::uint64_t tokens = 0;  ///< That a language model has read.

  bool operator==(const RunPosition&) const = default;
};

/// What shapes a run's result, by the name of its option.
using Settings = std::map<std::string, std::string>;

/// What all checkpoints of a launch have in common.
struct CheckpointLayout {
  const ModelDescription& model;
  std::span<const Parameter> parameters;

  /// Each buffer is flat, with a value for each weight that is not frozen. The one with the empty name is the weights,
  /// and the rest are such as the optimizer's state.
  std::vector<std::string> buffers;

  Settings settings;
  Settings options;  ///< Those that a resumed run keeps.
  std::optional<FileSelections> files;
  std::string precision_used;  ///< Which hardware may have made another than the one in `settings`.
  std::uint64_t micro_batch_size = 0;
};

/// Refuses a run whose checkpoints or model could not be read back.
void require_readable(const CheckpointLayout& layout);

/// About the size of a checkpoint's file.
std::uint64_t checkpoint_bytes(const CheckpointLayout& layout);

/// A checkpoint being put together.
class CheckpointDraft {
 public:
  CheckpointDraft(const CheckpointLayout& layout, const RunPosition& position);

  /// Copies in a run of a buffer, which starts at `first` in the flat buffer.
  void fill(std::size_t buffer, std::size_t first, std::span<const float> values);

  /// The weights of a parameter that is not frozen, once they are filled in.
  std::span<const float> weights(const Parameter& parameter) const;

  /// Where a frozen parameter's values go, in its own storage and in the order of a file.
  std::span<std::byte> frozen_bytes(const Parameter& parameter) const { return frozen_.at(parameter.name); }

  /// Adds the checksum, and gives up the whole file.
  Buffer seal() &&;

 private:
  std::vector<Parameter> parameters_;  ///< Those that are not frozen.
  std::map<std::string, std::span<std::byte>> frozen_;
  std::vector<std::size_t> tensor_starts_;  ///< In the file, buffer by buffer.
  Buffer bytes_;
};

/// Whether `file` is whole, and as it was sealed.
bool has_sound_checksum(std::span<const std::byte> file);

class Checkpoint {
 public:
  /// `file` has a sound checksum. A format that is too new is refused.
  Checkpoint(const std::string& name, Buffer file);

  const std::string& name() const { return file_.name(); }
  const RunPosition& position() const { return position_; }
  const Settings& settings() const { return settings_; }
  const ModelDescription& model() const { return model_; }

  /// Empty if the file does not say. Its settings then have the options that shape the result.
  const Settings& options() const { return options_; }
  /// Nothing if the file does not say, since its release listed folders by older rules.
  const std::optional<FileSelections>& files() const { return files_; }

  /// Empty if the file does not say.
  const std::string& precision_used() const { return precision_used_; }

  /// 0 if the file does not say, since its run computed whole slices.
  std::uint64_t micro_batch_size() const { return micro_batch_size_; }

  StoredTypes stored_types() const;
  /// In the order of a file.
  std::vector<float> read_weight(const Parameter& parameter) const;
  /// Fills the range of each parameter that is not frozen.
  void read_buffer(const std::string& buffer, std::span<const Parameter> parameters, std::span<float> flat) const;

 private:
  const StoredTensor& tensor_for(const std::string& buffer, const Parameter& parameter) const;

  SafetensorsFile file_;
  TensorsByName tensors_;
  RunPosition position_;
  Settings settings_;
  Settings options_;
  std::optional<FileSelections> files_;
  ModelDescription model_;
  std::string precision_used_;
  std::uint64_t micro_batch_size_ = 0;
};

}  // namespace lockstep
