#pragma once

#include <optional>
#include <utility>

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

  /// Null for a new run, and once the run has taken it.
  const Checkpoint* checkpoint() const { return checkpoint_ ? &*checkpoint_ : nullptr; }
  std::optional<Checkpoint> take_checkpoint() { return std::exchange(checkpoint_, std::nullopt); }

  // Once it is open.
  RunFolder& folder() { return *folder_; }
  CheckpointStore& store() { return *store_; }

 private:
  Job& job_;
  const TrainOptions& options_;
  std::optional<RunFolder> folder_;
  std::optional<CheckpointStore> store_;
  std::optional<Checkpoint> checkpoint_;
};

}  // namespace lockstep
