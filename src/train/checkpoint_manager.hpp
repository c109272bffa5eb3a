#pragma once

#include <optional>
#include <utility>

#include "checkpoint/found_checkpoint.hpp"
#include "checkpoint/store.hpp"
#include "lockstep/options.hpp"

namespace lockstep {

/// A run's folder, and the checkpoint to resume: what an earlier launch left there, or else that of --resume-from.
/// All ranks make the same calls.
class CheckpointManager {
 public:
  /// Takes `options.out` now if it exists, since its checkpoint has options and says how to read the data. A new folder
  /// waits for `open`, so that bad input leaves none behind.
  CheckpointManager(Job& job, const TrainOptions& options);

  void open();

  /// Whether the checkpoint is another run's.
  bool is_inherited() const { return is_inherited_; }
  /// Where the user said that the checkpoint is.
  const std::string& source() const { return is_inherited_ ? options_.resume_from : options_.out; }
  /// Of the path in --resume-from, by which a run's own checkpoints show what it began with.
  std::string hash_of_source() const;

  /// What `kSourcesName` holds beside the checkpoint, or nothing.
  std::string file_lists() const;

  /// Null for a run that starts afresh.
  const Checkpoint* checkpoint() const { return found_ ? &found_->checkpoint : nullptr; }
  const std::optional<FoundCheckpoint>& found() const { return found_; }

  // Once it is open.
  RunFolder& folder() { return *folder_; }
  CheckpointStore& store() { return *store_; }

 private:
  bool out_exists();
  std::optional<FoundCheckpoint> take_folder();
  void inherit();

  Job& job_;
  const TrainOptions& options_;
  std::optional<RunFolder> folder_;
  std::optional<CheckpointStore> store_;
  std::optional<FoundCheckpoint> found_;
  bool is_inherited_ = false;
};

}  // namespace lockstep
