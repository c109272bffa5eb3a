#pragma once

#include <array>
#include <cstdint>

#include "optim/optimizer.hpp"
#include "report/step_record.hpp"
#include "train/batch_pass.hpp"

namespace lockstep {

/// Runs steps: forward, backward, reduce, agree, update, publish. The last four come as many steps late as the
/// exchange's `delay`.
///
/// A step's outcome is read after the next update has been launched, so that a device never waits for the host.
/// That is safe because the gate stays shut from the first non-finite value on.
class Stepper {
 public:
  Stepper(const Model& model, const Samples& samples, const BatchPlan& plan, const TrainOptions& options,
          std::uint64_t total_steps, std::size_t micro_batch_size);

  /// For a run that goes on from a checkpoint.
  void start_after(std::uint64_t steps);

  /// Steps count from 0. Those that were due must have been settled.
  void launch(std::uint64_t step, Votes votes = {});

  /// The steps before this one should be settled now: all whose updates have been launched, except the latest.
  /// Settling any later one would make the host wait for the device, or for slower ranks.
  std::uint64_t steps_due() const { return applied_ - std::min<std::uint64_t>(applied_, 1); }

  /// Waits for the outcome of a launched step, though not for a delayed update. Fails on all ranks if it met a
  /// non-finite value. Steps are settled in order.
  StepRecord settle(std::uint64_t step);

  /// Whether --staleness still holds back some updates.
  bool has_updates_left() const { return applied_ < launched_; }
  /// Makes those updates. Their steps must have been settled.
  void apply_the_rest();

  /// For a checkpoint after that many `steps`, all of them settled.
  std::vector<NamedState> state(std::uint64_t steps) const;

  const StepTimer& timer() const { return timer_; }
  const Slicer& slicer() const { return *slicer_; }

 private:
  /// What the host knows of a step, and reads back.
  struct Outcome {
    std::size_t dropped = 0;
    Buffer gate;
    Buffer times;
    Request fence;
  };

  Outcome& outcome_of(std::uint64_t step) { return outcomes_[step % outcomes_.size()]; }
  void offer(Votes votes);
  void decide(std::uint64_t step, const Buffer& gate);
  void apply(std::uint64_t step);
  void read_back(std::uint64_t step, const Buffer& gate);

  const Model& model_;
  const BatchPlan& plan_;
  OptimizerOptions options_;
  std::uint64_t total_steps_;
  StepTimer timer_;
  std::unique_ptr<Slicer> slicer_;
  BatchPass pass_;
  Optimizer optimizer_;
  Buffer gate_;
  Buffer early_gate_;  ///< For a step that is settled before its update.
  std::array<Outcome, 2> outcomes_;
  std::uint64_t launched_ = 0;
  std::uint64_t applied_ = 0;
  bool has_launched_ = false;
};

}  // namespace lockstep
