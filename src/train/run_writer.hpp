#pragma once

#include <map>
#include <memory>
#include <optional>

#include "checkpoint/checkpoint_file.hpp"
#include "checkpoint/transformers_files.hpp"
#include "engine/model.hpp"
#include "lockstep/options.hpp"
#include "report/step_record.hpp"
#include "train/checkpoint_manager.hpp"
#include "train/checkpointer.hpp"
#include "watch/result_line.hpp"

namespace lockstep {

/// Writes a run's checkpoints, metrics and model. This base class keeps nothing. All ranks make the same calls.
class RunWriter {
 public:
  virtual ~RunWriter() = default;

  /// Prepares the folder for a launch that starts after `steps`.
  virtual void open(std::uint64_t /*steps*/) {}
  /// Fills in what `lockstep run` must know of the folder.
  virtual void describe(TrainingStart& /*start*/) const {}
  /// The evaluation's losses in earlier launches, by step. Only a rank that writes knows them.
  virtual std::map<std::uint64_t, double> earlier_evaluations() const { return {}; }

  /// `now` is from `now_seconds`. It throws if a checkpoint could not be written.
  virtual void add(const StepRecord& /*step*/, double /*now*/) {}
  virtual void add(std::uint64_t /*steps_done*/, const Evaluation& /*evaluation*/) {}

  /// By this rank's clock. Clocks differ, so the answer is only a vote.
  virtual bool is_time_to_save(double /*now*/) const { return false; }
  /// The answer is the same on all ranks, so it needs no vote.
  virtual bool is_step_to_save(std::uint64_t /*steps_done*/) const { return false; }

  /// Stages a checkpoint, unless this position has been saved.
  virtual void copy_checkpoint(const RunPosition& /*position*/) {}

  /// Lets the ranks finish the latest checkpoint, and learn whether it was saved. With `waits`, they all wait for it.
  virtual void complete_checkpoint(bool /*waits*/) {}

  // These three need of other ranks only that they `serve`, so one may throw without stranding the rest.

  /// Starts to commit what was staged.
  virtual void write_checkpoint() {}
  virtual void save_model(std::uint64_t /*steps*/) {}
  /// If the last checkpoint could not be written, saves the model in its place, and throws.
  virtual void finish_writing(const RunPosition& /*position*/) {}

  /// For a run that is about to fail.
  virtual void say_what_is_saved() const {}

  /// Writes the result of a run that has finished or stopped. One that `is_paused` will be resumed by `lockstep run`.
  virtual void close(const Result& /*result*/, bool /*is_paused*/) {}
};

struct RunOutputs {
  Checkpointer checkpointer;
  TextFiles files;  ///< That go beside the weights.
  std::uint64_t total_steps = 0;
  std::string resume_command;  ///< Empty if it is not known.
};

/// Keeps checkpoints, metrics, the model and the result in `options.out`, or says that nothing will be kept.
std::unique_ptr<RunWriter> open_run_writer(Model& model, RunOutputs outputs, const TrainOptions& options,
                                           CheckpointManager& checkpoints);

}  // namespace lockstep
