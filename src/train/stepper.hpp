#pragma once

#include <array>
#include <cstdint>

#include "optim/optimizer.hpp"
#include "report/step_record.hpp"
#include "train/batch_pass.hpp"

namespace lockstep {

/// Runs steps: forward, backward, reduce, agree, update, publish.
///
/// A step's outcome is read after the next step has been launched, so that a device never waits for the host.
/// That is safe because the gate stays shut from the first non-finite value on.
class Stepper {
 public:
  Stepper(const Model& model, const Samples& samples, const BatchPlan& plan, const TrainOptions& options,
          std::uint64_t total_steps, std::size_t micro_batch_size);

  /// Steps count from 0. All steps before `step - 1` must have been settled.
  void launch(std::uint64_t step, Votes votes = {});

  /// Waits for a launched step. Fails on all ranks if it met a non-finite value.
  StepRecord settle(std::uint64_t step);

  const Optimizer& optimizer() const { return optimizer_; }
  const StepTimer& timer() const { return timer_; }

 private:
  static constexpr std::size_t kMostInFlight = 2;

  const Model& model_;
  const BatchPlan& plan_;
  OptimizerOptions options_;
  std::uint64_t total_steps_;
  StepTimer timer_;
  BatchPass pass_;
  Optimizer optimizer_;
  Buffer gate_;
  Buffer gates_on_host_;
  std::array<Request, kMostInFlight> fences_;
  std::array<double, kMostInFlight> learning_rates_{};
  bool has_launched_ = false;
};

}  // namespace lockstep
