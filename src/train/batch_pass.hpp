#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backend/cpu/team.hpp"
#include "data/batch_plan.hpp"
#include "nn/workspace.hpp"
#include "train/model.hpp"
#include "train/samples.hpp"
#include "train/step_timer.hpp"

namespace lockstep {

/// Forward and backward over this rank's shares of a step's batch. It is a pure function of the step and the weights.
class BatchPass {
 public:
  BatchPass(const Model& model, const Samples& samples, const BatchPlan& plan, const TrainOptions& options,
            StepTimer& timer);

  /// Leaves the gradients and losses with the model's exchange, which listens.
  void run(std::uint64_t step);

  /// The same for another listener: one share after another, each leaving its gradients in the exchange's `gradients`.
  void replay(std::uint64_t step, PassListener& listener);

  const Samples& samples() const { return samples_; }

  // What `replay` is working on.
  std::span<const RowId> rows() const { return lanes_.front()->rows; }
  const Workspace& workspace() const { return lanes_.front()->workspace; }

 private:
  struct Lane {
    Backend& backend;
    Feeder feeder;
    Workspace workspace;
    std::vector<RowId> rows;
  };

  void run_share(std::uint64_t step, const Share& share, Lane& lane, PassListener& listener);

  const Model& model_;
  const Samples& samples_;
  const BatchPlan& plan_;
  std::uint64_t seed_;
  StepTimer& timer_;
  Buffer class_weights_;  ///< Empty if all classes weigh the same.
  std::vector<Share> shares_;
  std::vector<std::unique_ptr<Lane>> lanes_;
  Team team_;  ///< A member for each lane.
};

}  // namespace lockstep
