#pragma once

#include <cstdint>
#include <optional>

#include "lockstep/result.hpp"
#include "report/median.hpp"
#include "report/progress.hpp"
#include "train/evaluator.hpp"
#include "train/stepper.hpp"

namespace lockstep {

/// The training loop.
class Loop {
 public:
  /// `eval_samples` may be null.
  Loop(const Model& model, const Samples& samples, const Samples* eval_samples, const TrainOptions& options);

  const BatchPlan& plan() const { return plan_; }
  std::uint64_t total_steps() const { return total_steps_; }

  Result run();

 private:
  void settle_before(std::uint64_t step, Progress& progress, double now);
  void evaluate();

  const Model& model_;
  ProgressStyle progress_style_;
  BatchPlan plan_;
  std::uint64_t total_steps_;
  std::uint64_t steps_between_evaluations_;  ///< 0 for none before the end.
  Stepper stepper_;
  std::optional<Evaluator> evaluator_;
  RunningMedian step_ms_;
  StepRecord epoch_so_far_;  ///< The sums of the latest epoch.
  Result result_;
};

}  // namespace lockstep
