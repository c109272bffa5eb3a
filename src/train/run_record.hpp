#pragma once

#include <memory>
#include <optional>

#include "checkpoint/checkpoint_file.hpp"
#include "checkpoint/transformers_files.hpp"
#include "engine/model.hpp"
#include "lockstep/options.hpp"
#include "report/step_record.hpp"
#include "train/checkpointer.hpp"
#include "train/run_archive.hpp"

namespace lockstep {

/// What lasts of a run. This one keeps nothing. All ranks make the same calls.
class RunRecord {
 public:
  virtual ~RunRecord() = default;

  /// Restores what an earlier launch left, and says how far that got.
  virtual std::optional<RunPosition> resume() { return {}; }

  /// `now` is from `now_seconds`.
  virtual void add(const StepRecord& /*step*/, double /*now*/) {}
  virtual void add(std::uint64_t /*steps_done*/, const Evaluation& /*evaluation*/) {}

  /// By this rank's clock. Clocks differ, so the answer is only a vote.
  virtual bool is_time_to_save(double /*now*/) const { return false; }
  /// The same on all ranks, so it needs no vote.
  virtual bool is_step_to_save(std::uint64_t /*steps_done*/) const { return false; }

  virtual void save(const RunPosition& /*position*/) {}

  /// The run has finished or stopped. Returns when all is on disk.
  virtual void close(const RunPosition& /*position*/, const Result& /*result*/) {}
};

/// Keeps checkpoints, metrics, the model, its `files` and the result in `options.out`, or says that nothing will be
/// kept.
std::unique_ptr<RunRecord> open_run_record(Model& model, RunState state, TextFiles files, const TrainOptions& options,
                                           RunArchive& archive, std::uint64_t total_steps);

}  // namespace lockstep
