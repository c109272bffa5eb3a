#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "backend/cpu/team.hpp"
#include "data/batch_plan.hpp"
#include "engine/feeder.hpp"
#include "engine/interruption.hpp"
#include "engine/model.hpp"
#include "nn/workspace.hpp"
#include "train/slicer.hpp"
#include "train/step_timer.hpp"

namespace lockstep {

/// Sees all that a replayed pass computes, a micro-batch at a time.
class PassObserver : public LayerObserver {
 public:
  virtual void before_forward(std::span<const RowId> rows) = 0;
  virtual void after_loss(std::span<const float> row_losses) = 0;
};

/// Forward and backward over this rank's shares of a step's batch. It is a pure function of the step, the slicer's cut
/// and the weights, except that --backup-ranks may stop it early.
/// A share runs as micro-batches of whole norm groups, whose gradients add up.
class BatchPass {
 public:
  BatchPass(const Model& model, const Samples& samples, const BatchPlan& plan, const TrainOptions& options,
            std::size_t micro_batch_size, Slicer& slicer, StepTimer& timer, Interruption& interruption);

  struct Outcome {
    std::size_t dropped = 0;    ///< The samples of the batch that all ranks left out.
    bool is_abandoned = false;  ///< By this rank, whose gradients are then worthless.
  };

  /// Leaves the gradients and losses with the model's exchange, which listens.
  Outcome run(std::uint64_t step);

  /// Before a GPU's first step: tries its tuned choices and its graphs at their real shapes. It changes no state.
  void warm_up(std::uint64_t step);

  /// The same as `run` for an observer: one shard after another, each leaving its gradients in the exchange's
  /// `gradients`.
  void replay(std::uint64_t step, PassObserver& observer);

  const Samples& samples() const { return samples_; }

 private:
  struct Worker {
    Backend& backend;
    Feeder feeder;
    Workspace workspace;
    std::vector<RowId> rows;  ///< Of the whole shard, like `row_losses`.
    Buffer row_losses;
    Buffer row_weights;  ///< Of one micro-batch, for --class-weight.
  };

  /// Who is called during a shard's passes.
  struct PassHooks {
    PassListener& listener;
    PassObserver* observer = nullptr;
    Slicer* slicer = nullptr;  ///< Null unless it may stop the shard early.
    const Cancellation* cancellation = nullptr;
  };

  Shards::Draw draw_rows(std::uint64_t step, const BatchShard& shard, std::vector<RowId>& rows) const;
  void assign_shards(std::uint64_t step);
  void run_alone(std::uint64_t step, PassObserver* observer);
  void run_shard(std::uint64_t step, const BatchShard& shard, Worker& worker, PassHooks hooks);
  void run_micro_batch(Pass pass, Range rows, Worker& worker, PassHooks hooks);
  void weigh_by_class(Range rows, Worker& worker) const;
  void enter(StepPhase phase, const Worker& worker);

  const Model& model_;
  const Samples& samples_;
  const BatchPlan& plan_;
  std::uint64_t seed_;
  float smoothing_;
  Augmentation augmentation_;
  std::size_t groups_at_once_;
  Slicer& slicer_;
  StepTimer& timer_;
  Interruption& interruption_;
  std::vector<float> class_weights_;  ///< Empty if all classes weigh the same.
  std::vector<BatchShard> batch_shards_;
  std::array<std::size_t, 2> left_out_{};  ///< By this rank in the last two steps, either of which may be replayed.
  std::vector<std::unique_ptr<Worker>> workers_;
  Team team_;  ///< A member for each worker.
};

}  // namespace lockstep
