#pragma once

#include <array>
#include <cstdint>
#include <functional>

#include "optim/optimizer.hpp"
#include "optim/schedule.hpp"
#include "report/step_record.hpp"
#include "train/batch_pass.hpp"
#include "train/non_finite.hpp"
#include "train/run_plan.hpp"

namespace lockstep {

struct StepOptions {
  OptimizerOptions optimizer;
  ScheduleLength length;
  PassOptions pass;
  SlicerOptions slicer;
};

StepOptions step_options_for(const TrainOptions& options, const RunPlan& plan);

/// Runs steps: forward, backward, reduce, scale, update, publish. The last four come as many steps late as the
/// exchange's `delay`.
///
/// On a device, a step's outcome is read after the next update has been launched, so that it never waits for the host.
/// That is safe because all updates are skipped from the first non-finite value on.
class Stepper {
 public:
  Stepper(const Model& model, const Samples& samples, const BatchPlan& plan, const StepOptions& options,
          Interruption& interruption);

  /// For a resumed run. `updates` is as in `RunPosition`.
  void start_after(std::uint64_t steps, std::optional<std::uint64_t> updates);

  /// Steps count from 0. `wait_for` must have been called for those that were due. `vote` is asked once the pass is
  /// over.
  void launch(std::uint64_t step, const std::function<Votes()>& vote);

  /// The steps before this one should be waited for now: all whose updates have been launched, except a device's
  /// latest. Waiting for any later one would make the host wait for the device, or for slower ranks.
  std::uint64_t steps_due() const;

  /// Waits for the outcome of a launched step, though not for a delayed update. Steps are waited for in order.
  /// Nothing if the step was abandoned or met a non-finite value. It then changed no weight, and no later one will.
  std::optional<StepRecord> wait_for(std::uint64_t step);

  /// Of such a step: where its non-finite value began, or nothing if it was abandoned. Training cannot continue.
  std::optional<NonFinite> diagnose(std::uint64_t step);

  /// Whether --staleness still holds back some updates.
  bool has_updates_left() const { return applied_ < launched_; }
  /// Makes those updates, up to any step that is not sound.
  void apply_the_rest();

  /// For a checkpoint after that many `steps`, all of them waited for.
  std::vector<NamedState> state(std::uint64_t steps) const;

  const StepTimer& timer() const { return timer_; }
  Slicer& slicer() { return *slicer_; }

 private:
  /// What the host knows of a step, and reads back.
  struct Outcome {
    std::size_t dropped = 0;
    Buffer scaling;
    Buffer times;
    Request fence;
  };

  Outcome& outcome_of(std::uint64_t step) { return outcomes_[step % outcomes_.size()]; }
  void upload_step_sums(std::size_t loss_weight, std::size_t tokens, Votes votes);
  void reduce_and_scale(std::uint64_t step, const Buffer& scaling);
  void apply(std::uint64_t step);
  void read_back(std::uint64_t step, const Buffer& scaling);

  const Model& model_;
  const BatchPlan& plan_;
  OptimizerOptions options_;
  ScheduleLength length_;
  StepTimer timer_;
  std::unique_ptr<Slicer> slicer_;
  BatchPass pass_;
  Optimizer optimizer_;
  Buffer scaling_;
  Buffer early_scaling_;  ///< For a step whose outcome is read before its update.
  std::array<Outcome, 2> outcomes_;
  std::uint64_t launched_ = 0;
  std::uint64_t applied_ = 0;
  bool has_launched_ = false;
  bool was_abandoned_ = false;  ///< The step that `wait_for` gave nothing for.
};

}  // namespace lockstep
