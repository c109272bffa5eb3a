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
#include "train/memory_needs.hpp"
#include "train/slicer.hpp"
#include "train/step_timer.hpp"

namespace lockstep {

/// Sees all that a replayed pass computes, a micro-batch at a time.
class PassObserver : public LayerObserver {
 public:
  virtual void before_forward(std::span<const RowId> rows) = 0;
};

struct PassOptions {
  std::uint64_t seed = 0;
  Augmentation augmentation;
  std::size_t batch_size = 1;
  MemoryChoices memory;
};

/// Forward and backward over this rank's shards of a step's batch. It is a pure function of the step, the partition
/// and the weights, except that --backup-ranks may stop it early.
/// A shard runs as micro-batches, whose gradients add up.
class BatchPass {
 public:
  BatchPass(const Model& model, const Samples& samples, const BatchPlan& plan, const PassOptions& options,
            Slicer& slicer, StepTimer& timer, Interruption& interruption);

  struct Outcome {
    std::size_t dropped = 0;      ///< The samples of the batch that all ranks left out.
    std::size_t loss_weight = 0;  ///< How many losses this rank has summed.
    std::size_t tokens = 0;       ///< That this rank has read, for a language model.
    bool is_abandoned = false;    ///< By this rank, whose gradients are then worthless.
  };

  /// Leaves the gradients and losses with the model's exchange, which listens.
  Outcome run(std::uint64_t step);

  /// How many losses this rank would sum in `step`.
  std::size_t own_losses(std::uint64_t step);

  /// Before a GPU's first step: tries its tuned choices and its graphs at their real shapes. It changes no state.
  void warm_up(std::uint64_t step);

  /// The same as `run` for an observer, with one shard after another.
  void replay(std::uint64_t step, PassObserver& observer);

  const Samples& samples() const { return samples_; }

 private:
  struct Worker {
    Backend& backend;
    std::unique_ptr<Feeder> feeder;
    Workspace workspace;
    std::vector<RowId> rows;      ///< Of the whole shard.
    Buffer losses;                ///< Of those rows.
    Buffer padded_losses;         ///< Of one micro-batch, if those are packed and padded.
    std::size_t loss_weight = 0;  ///< Of the worker's shards in this step.
    std::size_t tokens = 0;       ///< Of the worker's shards in this step.

    bool has_padded_batches() const { return !padded_losses.floats().empty(); }
  };

  /// Who is called during a shard's passes.
  struct PassHooks {
    PassListener& listener;
    PassObserver* observer = nullptr;
    Slicer* slicer = nullptr;  ///< Null unless it may stop the shard early.
    const Cancellation* cancellation = nullptr;
  };

  /// Fills `rows` with the shard's. Returns the place of the first in the batch, or 0 if rows are dealt by tokens.
  std::size_t draw_rows(std::uint64_t step, const BatchShard& shard, std::vector<RowId>& rows) const;
  void assign_shards(std::uint64_t step);
  void run_alone(std::uint64_t step, PassObserver* observer);
  void run_shard(std::uint64_t step, const BatchShard& shard, Worker& worker, PassHooks hooks);
  void run_micro_batch(const Pass& pass, const MicroBatch& micro_batch, Worker& worker, PassHooks hooks);
  void enter(StepPhase phase, const Worker& worker);

  const Model& model_;
  const Samples& samples_;
  const BatchPlan& plan_;
  std::uint64_t seed_;
  Augmentation augmentation_;
  bool deals_by_tokens_;
  std::size_t weight_count_;  ///< Shows whether a shard is worth a thread.
  Slicer& slicer_;
  StepTimer& timer_;
  Interruption& interruption_;
  std::vector<BatchShard> batch_shards_;
  std::array<std::size_t, 2> left_out_{};  ///< By this rank in the last two steps, either of which may be replayed.
  std::vector<std::unique_ptr<Worker>> workers_;
  Team team_;  ///< A member for each worker.
};

}  // namespace lockstep
