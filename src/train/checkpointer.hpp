#pragma once

#include <optional>

#include "optim/optimizer.hpp"
#include "train/model.hpp"
#include "train/run_archive.hpp"

namespace lockstep {

/// Moves a run's state between the ranks and its checkpoints. All ranks call it together.
class Checkpointer {
 public:
  /// `best_weights` is a flat buffer on the host, or empty.
  Checkpointer(Model& model, const Optimizer& optimizer, std::span<float> best_weights, RunArchive& archive,
               Settings settings);

  /// Restores the archive's checkpoint, if it has one. Refuses one that other settings made, or that is past the end.
  std::optional<RunPosition> resume(std::uint64_t total_steps);

  /// Returns once the state has been copied into memory.
  void save(const RunPosition& position);

 private:
  void require_same_settings(const Checkpoint& checkpoint) const;
  void gather_plane(std::span<const float> owned_values, std::size_t plane, CheckpointDraft* draft);

  Model& model_;
  const Optimizer& optimizer_;
  std::span<float> best_weights_;
  RunArchive& archive_;
  CheckpointLayout layout_;
};

}  // namespace lockstep
