#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/range.hpp"
#include "kernels/gate.hpp"
#include "nn/workspace.hpp"

namespace lockstep {

/// One of the equal parts of a batch, and where its gradients and loss go.
struct Share {
  std::size_t index = 0;
  std::size_t of = 1;
  float* gradients = nullptr;
  float* loss = nullptr;
};

/// How one rank's gradients become everyone's weights: who sums what, and who updates what.
///
/// A step calls `reduce` after its backward pass, updates the `owned` weights, and calls `publish`. The exchange
/// listens to the pass, so that it can move gradients during backward, and weights during forward.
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

  /// The runs of the weights that this rank writes, ascending.
  virtual std::vector<Range> owned() const = 0;

  /// The parts of each batch that this rank computes.
  virtual std::vector<Share> shares(int rank, int ranks) const {
    return {{static_cast<std::size_t>(rank), static_cast<std::size_t>(ranks), gradients().data(), &sums()->loss}};
  }

  /// Completes the `owned` gradients and the `sums`.
  virtual void reduce() = 0;

  /// Hands the `owned` weights to all ranks. They arrive by `need_weights`, or by `await_weights`.
  virtual void publish() = 0;
  virtual void await_weights() = 0;
};

}  // namespace lockstep
