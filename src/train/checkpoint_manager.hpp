#pragma once

#include <optional>
#include <utility>

#include "checkpoint/found_checkpoint.hpp"
#include "checkpoint/store.hpp"
#include "lockstep/options.hpp"

namespace lockstep {

/// A run's folder, and what an earlier launch left in it. All ranks make the same calls.
class CheckpointManager {
 public:
  /// Takes `options.out` now if it exists, since its checkpoint has options and says how to read the data. A new folder
  /// waits for `open`, so that bad input leaves none behind.
  CheckpointManager(Job& job, const TrainOptions& options);

  void open();

  /// Null for a new run.
  const Checkpoint* checkpoint() const { return found_ ? &found_->checkpoint : nullptr; }
  const std::optional<FoundCheckpoint>& found() const { return found_; }

  // Once it is open.
  RunFolder& folder() { return *folder_; }
  CheckpointStore& store() { return *store_; }

 private:
  Job& job_;
  const TrainOptions& options_;
  std::optional<RunFolder> folder_;
  std::optional<CheckpointStore> store_;
  std::optional<FoundCheckpoint> found_;
};

}  // namespace lockstep
