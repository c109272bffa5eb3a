#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "data/batch_plan.hpp"
#include "nn/workspace.hpp"
#include "train/model.hpp"
#include "train/samples.hpp"
#include "train/step_timer.hpp"

namespace lockstep {

/// Forward and backward over this rank's slice of a step's batch. It is a pure function of the step and the weights.
class BatchPass {
 public:
  BatchPass(const Model& model, const Samples& samples, const BatchPlan& plan, std::uint64_t seed, StepTimer& timer);

  /// Leaves this rank's gradients and loss with the model's exchange.
  void run(std::uint64_t step, PassListener& listener);

  const Samples& samples() const { return samples_; }

  // What the last `run` worked on, and what it left.
  std::span<const RowId> rows() const { return rows_; }
  const Workspace& workspace() const { return workspace_; }

 private:
  Range own_slice(std::size_t batch_rows) const;
  std::size_t most_rows() const { return own_slice(plan_.batch(0).places.size()).size(); }

  const Model& model_;
  const Samples& samples_;
  const BatchPlan& plan_;
  std::uint64_t seed_;
  StepTimer& timer_;
  Feeder feeder_;
  Workspace workspace_;
  std::vector<RowId> rows_;
};

}  // namespace lockstep
