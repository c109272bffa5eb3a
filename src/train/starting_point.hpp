#pragma once

#include <optional>
#include <string>

#include "engine/samples.hpp"
#include "engine/saved_weights.hpp"
#include "lockstep/options.hpp"
#include "train/checkpoint_manager.hpp"

namespace lockstep {

/// What a run starts from: its checkpoint, the weights of --init, an adapter's base, or nothing. All ranks make the
/// same calls.
class StartingPoint {
 public:
  /// `options` are read again at each call, so that defaults may be filled in meanwhile.
  StartingPoint(Job& job, const TrainOptions& options, CheckpointManager& checkpoints);

  /// Whether it is a new run from a transformer's weights.
  bool begins_fine_tuning() const;
  bool has_adapter() const;

  /// What is known of the model before its data is read. It points into this object.
  ModelOutline outline();
  /// The adapter of the `model` that came of `outline`, if any. Refuses LoRA's options where they do not fit.
  std::optional<AdapterDescription> adapter_for(const ModelDescription& model, const ModelOutline& outline) const;
  StoredTypes stored_types() const;

  /// For a dry run, in place of `give_to`. Returns the hash of --init that a checkpoint records, or nothing.
  std::string require_fit(Model& model) const;

  /// Sets the weights that a checkpoint will not, and closes the files. Returns the hash of --init, or nothing.
  std::string give_to(Model& model, const Samples& samples);

 private:
  /// What the checkpoint says of the --init that its run began with.
  std::string recorded_init() const;
  bool exists_on_rank_0(const std::string& path) const;
  void require_unchanged_base(const ModelDescription& model, const LoraConfig& lora, const SavedWeights& weights) const;
  /// Empty unless the head's weights are not to be read.
  std::string head_to_skip(const Model& model) const;
  void open_base(const AdapterDescription& adapter);

  Job& job_;
  const TrainOptions& options_;
  CheckpointManager& checkpoints_;
  const Checkpoint* checkpoint_;
  std::optional<SavedWeights> weights_;
  std::optional<SavedModel> resumed_;
};

}  // namespace lockstep
