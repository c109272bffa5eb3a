#pragma once

// What checkpoint-STEP.safetensors says. docs/checkpoints.md has the format.

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/model_file.hpp"
#include "checkpoint/safetensors.hpp"
#include "data/batch_plan.hpp"
#include "data/file_selection.hpp"

namespace lockstep {

/// The evaluation with the lowest loss so far, in a run with `--patience`.
struct BestEvaluation {
  std::uint64_t steps = 0;
  double loss = 0;
  std::uint64_t evaluations_since = 0;

  bool operator==(const BestEvaluation&) const = default;
};

/// What --balance has measured: each rank's speed, relative to the others', by its host and its place there.
using RankSpeeds = std::map<std::string, double>;

/// Where a run stands after a step.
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

  std::string inherited_from;  ///< A hash of the path that --resume-from gave, if any.
  BatchOrigin batch_origin;
  RankSpeeds speeds;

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

// About the sizes of a checkpoint and of the model's files.
std::uint64_t checkpoint_bytes(const CheckpointLayout& layout);
std::uint64_t model_bytes(const CheckpointLayout& layout);

/// One of a checkpoint's tensors.
struct CheckpointEntry {
  std::string name;
  std::size_t buffer = 0;  ///< In the layout's list.
  const Parameter* parameter = nullptr;
};

/// In the order of the file.
std::vector<CheckpointEntry> entries_of(const CheckpointLayout& layout);

inline constexpr std::size_t kChecksumBytes = sizeof(std::uint64_t);

// A file is one of these headers, its tensors' bytes, and the checksum of all that.

std::string whole_checkpoint_header(const CheckpointLayout& layout, const RunPosition& position);

/// Of a sharded checkpoint's own file, which has no values. `parts` are their checksums.
std::string manifest_header(const CheckpointLayout& layout, const RunPosition& position,
                            std::span<const std::uint64_t> parts);

struct EntrySlice {
  const CheckpointEntry* entry = nullptr;
  Range elements;
};

std::string part_header(std::span<const EntrySlice> slices);

/// The tensor that one in a checkpoint's file is a slice of, and the first element that it has.
std::pair<std::string, std::size_t> origin_of_slice(const std::string& name);

/// The checksum that a file ends in. Nothing if it cannot be read whole, or is not as it was written.
std::optional<std::uint64_t> checksum_if_sound(const std::filesystem::path& path, Monitor& monitor);

/// A checkpoint without its values.
class Checkpoint {
 public:
  /// A format that is too new is refused.
  Checkpoint(std::string name, SafetensorsHeader header);

  /// Whether a file's metadata is that of a sharded checkpoint's manifest.
  static bool is_manifest(const Metadata& metadata);

  const std::string& name() const { return name_; }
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

  /// The checksum of each, if it is sharded.
  const std::vector<std::uint64_t>& parts() const { return parts_; }

  /// Whole, wherever their values lie.
  const std::vector<StoredTensor>& tensors() const { return tensors_; }
  StoredTypes stored_types() const;

 private:
  std::string name_;
  std::vector<StoredTensor> tensors_;
  std::vector<std::uint64_t> parts_;
  RunPosition position_;
  Settings settings_;
  Settings options_;
  std::optional<FileSelections> files_;
  ModelDescription model_;
  std::string precision_used_;
  std::uint64_t micro_batch_size_ = 0;
};

}  // namespace lockstep
