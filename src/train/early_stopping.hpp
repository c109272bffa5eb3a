#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "checkpoint/checkpoint_file.hpp"
#include "engine/model.hpp"

namespace lockstep {

/// Of the best weights, in a checkpoint.
inline constexpr const char* kBestWeightsName = "best";

/// Keeps the weights with the lowest evaluation loss, and ends a run that has stopped improving. All ranks see the
/// same losses, so they decide alike without a vote. They call it together.
class EarlyStopping {
 public:
  /// Without `patience` it does nothing.
  EarlyStopping(Model& model, std::optional<std::uint64_t> patience);

  /// For checkpoints to save and restore. Nothing without `patience`.
  std::optional<NamedState> state() const {
    return patience_ ? std::optional(NamedState{kBestWeightsName, best_runs_, true}) : std::nullopt;
  }

  /// Takes a scheduled evaluation of the current weights into `position`.
  void judge(double loss, RunPosition& position);

  /// At the end, puts the best weights back, unless the current ones, which have `loss`, are those. True if it did.
  bool restore_best(double loss, const RunPosition& position);

 private:
  Model& model_;
  std::optional<std::uint64_t> patience_;
  Buffer best_weights_;  ///< Of those that this rank updates.
  std::vector<HeldRun> best_runs_;
};

}  // namespace lockstep
