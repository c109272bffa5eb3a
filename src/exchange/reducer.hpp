#pragma once

#include <span>
#include <vector>

#include "core/named_state.hpp"
#include "core/sparse_gradient.hpp"
#include "exchange/partition.hpp"
#include "kernels/gradient_scaling.hpp"

namespace lockstep {

/// A run of a batch's equal chunks, and where its gradients and loss go.
struct BatchShard {
  Range chunks;
  std::size_t of = 1;
  float* gradients = nullptr;
  float* loss = nullptr;
  std::span<SparseGradient> sparse_gradients;
};

/// Sums one step's dense gradients over the ranks, with its `StepSums` and whatever floats follow those.
class Reducer {
 public:
  virtual ~Reducer() = default;

  /// Where a pass writes.
  virtual std::span<float> gradients() const = 0;
  virtual StepSums* sums() const = 0;

  /// Where `reduce` leaves the sum for a run of the weights that this rank owns.
  virtual float* sum_of(const HeldRun& weights) const = 0;

  /// Begins a step, and replaces `batch_shards` with those that `rank` computes. All ranks give the same `partition`.
  virtual void assign_shards(const Partition& partition, int rank, std::vector<BatchShard>& batch_shards) {
    batch_shards.assign({{partition.of(rank), partition.chunks(), gradients().data(), &sums()->loss}});
  }

  /// The step's last pass has written all gradients from `begin` on.
  virtual void have_gradients(std::size_t /*begin*/) {}

  /// The gradients and the sums are written.
  virtual void send() {}

  /// Moves a sum along that nobody waits for yet.
  virtual void poll() {}

  /// Completes the owned gradients and the sums. Under a delay it may be called again.
  virtual void reduce() = 0;
};

}  // namespace lockstep
