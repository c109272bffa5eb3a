#pragma once

#include <cstdint>
#include <optional>

#include "infer/evaluator.hpp"
#include "lockstep/result.hpp"
#include "report/median.hpp"
#include "report/progress.hpp"
#include "train/early_stopping.hpp"
#include "train/loss_history.hpp"
#include "train/run_plan.hpp"
#include "train/run_writer.hpp"
#include "train/stepper.hpp"

namespace lockstep {

/// The training loop.
class Loop {
 public:
  /// `eval_samples` may be null. The model has been allocated as the `plan` says.
  Loop(Model& model, const Samples& samples, const Samples* eval_samples, const TrainOptions& options,
       const RunPlan& plan);

  /// After that many `steps`: the optimizer's, any gradients in flight, and the best weights.
  std::vector<NamedState> state(std::uint64_t steps);

  /// Runs from the start or from where it was `resumed`, to the end or until the ranks agree to stop. An error that
  /// leaves the weights sound is thrown once they are saved.
  Result run(RunWriter& writer, const std::optional<RunPosition>& resumed);

 private:
  /// For a call of the writer that may fail on some ranks, or read weights there.
  template <class Work>
  void save(const Work& work);

  void resume(const RunPosition& position);
  void report_lost_steps() const;
  void take_steps();
  bool evaluates_after(std::uint64_t steps) const;
  void copy_checkpoint();
  Votes vote() const;
  void finish_steps_before(std::uint64_t step, double now);
  void leave_unsound_step();
  bool evaluate();
  void warn_if_overfitting();
  bool finish();
  bool finish_with_best();
  void stop();
  void fill_in_result();

  const Model& model_;
  Job& job_;
  const TrainOptions& options_;
  const RunPlan& run_plan_;
  const BatchPlan& plan_;
  std::uint64_t total_steps_;
  Interruption interruption_;
  Stepper stepper_;
  std::optional<Evaluator> evaluator_;
  EarlyStopping early_stopping_;
  std::optional<std::uint64_t> evaluated_at_steps_;
  LossHistory eval_losses_;
  RunWriter* writer_ = nullptr;
  std::optional<Progress> progress_;
  RunningMedian step_ms_;
  double step_seconds_ = 0;  ///< Of all steps of this launch.
  bool has_warned_of_overfitting_ = false;
  bool is_paused_ = false;  ///< For `lockstep run` to change the hosts.

  // As of the last step whose outcome has been read.
  RunPosition position_;
  bool stop_is_agreed_ = false;
  bool save_is_agreed_ = false;
  bool met_unsound_step_ = false;
  Result result_;
};

}  // namespace lockstep
