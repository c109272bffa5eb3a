#pragma once

#include <functional>
#include <optional>

#include "core/named_state.hpp"
#include "engine/model.hpp"
#include "train/checkpoint_manager.hpp"

namespace lockstep {

/// What a run puts into its checkpoints, beside its model and its position.
struct RunState {
  using States = std::function<std::vector<NamedState>(std::uint64_t steps)>;

  States states;  ///< Gives the same names for any `steps`, but perhaps other memory, as under --staleness.
  Settings settings;
  Settings options;
  std::optional<FileSelections> files;
  std::size_t micro_batch_size = 0;
};

/// Moves a run's state between the ranks and its checkpoints. All ranks call it together.
class Checkpointer {
 public:
  Checkpointer(Model& model, RunState run, CheckpointManager& checkpoints);

  /// Restores the checkpoints's checkpoint, if it has one. Refuses one that other settings made, or that is past the
  /// end.
  std::optional<RunPosition> resume(std::uint64_t total_steps);

  /// Copies the state into the memory of the ranks that write.
  std::optional<CheckpointDraft> copy(const RunPosition& position);

  // About the sizes of a checkpoint's file and of the model's.
  std::uint64_t file_bytes() const { return checkpoint_bytes(layout_); }
  std::uint64_t model_bytes() const;

 private:
  void require_same_settings(const Checkpoint& checkpoint) const;
  void copy_frozen(const CheckpointDraft& draft) const;
  void copy_buffer(const NamedState& state, std::size_t buffer, CheckpointDraft* draft) const;

  Model& model_;
  RunState::States states_;  ///< Those of the buffers after the weights'.
  CheckpointManager& checkpoints_;
  CheckpointLayout layout_;
};

}  // namespace lockstep
