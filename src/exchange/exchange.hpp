#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/named_state.hpp"
#include "core/range.hpp"
#include "exchange/partition.hpp"
#include "kernels/gradient_scaling.hpp"
#include "nn/workspace.hpp"

namespace lockstep {

/// A run of a batch's equal chunks, and where its gradients and loss go.
struct BatchShard {
  Range chunks;
  std::size_t of = 1;
  float* gradients = nullptr;
  float* loss = nullptr;
};

/// How one rank's gradients become everyone's weights: who sums what, and who updates what.
///
/// A step calls `send` after its backward pass. `delay` steps later, which is mostly at once, it calls `reduce`,
/// updates the `owned` weights, and calls `publish`. The exchange listens to the pass, so that it can move gradients
/// during backward, and weights during forward.
class Exchange : public PassListener {
 public:
  /// For people: "each rank updates all weights".
  virtual std::string description() const = 0;

  // The flat buffers, in the back end's memory.
  virtual std::span<float> weights() const = 0;
  virtual std::span<float> gradients() const = 0;

  /// They stand in for the first tensors of `gradients`.
  virtual std::span<SparseGradient> sparse_gradients() { return {}; }

  /// Where a step writes its own votes, and finds the sums over all ranks after `reduce`.
  virtual StepSums* sums() const = 0;

  /// Each rank's step time, appended to the all-reduce of the loss. Empty unless the slicer needs them.
  std::span<float> times() const { return {reinterpret_cast<float*>(sums() + 1), times_}; }

  /// The runs of the weights that this rank writes, ascending.
  virtual std::vector<Range> owned() const = 0;

  /// The chunks that a batch must be cut into, each to be computed by itself. 0 if any cut will do.
  virtual std::size_t pieces() const { return 0; }

  /// Replaces `batch_shards` with those that `rank` computes. All ranks give the same `partition` for a step.
  virtual void assign_shards(const Partition& partition, int rank, std::vector<BatchShard>& batch_shards) {
    batch_shards.assign({{partition.of(rank), partition.chunks(), gradients().data(), &sums()->loss}});
  }

  virtual void send() {}

  /// Completes the `owned` gradients and the `sums`.
  virtual void reduce() = 0;

  /// Hands the `owned` weights to all ranks. They arrive by `need_weights`, or by `await_weights`.
  virtual void publish() {}
  virtual void await_weights() {}

  // For an exchange that has several steps in flight. It may be asked to `reduce` one early, and again in its turn.

  virtual std::size_t delay() const { return 0; }

  /// The gradients and the sums are from now on those of `step`.
  virtual void turn_to(std::uint64_t /*step*/) {}

  /// Like `turn_to`, and the weights go back to what that step saw. Training cannot continue after it.
  virtual void rewind_to(std::uint64_t /*step*/) { await_weights(); }

  /// The gradients that are still to be applied after that many `steps`, once they have been reduced.
  virtual std::vector<NamedState> state(std::uint64_t /*steps*/) const { return {}; }

 protected:
  explicit Exchange(std::size_t times) : times_(times) {}

  /// The size of `sums` and of the `times` behind them.
  std::size_t sums_bytes() const { return sizeof(StepSums) + times_ * sizeof(float); }

 private:
  std::size_t times_;
};

}  // namespace lockstep
