#pragma once

#include <memory>
#include <string>
#include <vector>

#include "exchange/placement.hpp"
#include "lockstep/choices.hpp"

namespace lockstep {

class SparseReducer;

inline constexpr std::string_view kStalenessNeedsDenseGradients =
    "--staleness is for dense gradients. Those of LIBSVM data and embedded columns are sparse, and ranks must meet to "
    "compare their sizes; try --balance";

struct ExchangeOptions {
  Sharding sharding = Sharding::none;  ///< Not `automatic`.
  std::size_t pieces = 0;              ///< Of a batch, if their gradients are to be added in a fixed order.
  std::size_t delay = 0;               ///< In steps. It needs replicated weights and dense gradients.
  bool carries_times = false;
  int threads = 1;  ///< For the ordered sum.

  /// One for the current step, `delay` for those in flight, and one more: the host learns of a NaN a step after its
  /// update was launched, and then needs that step's weights to trace it.
  std::size_t steps_kept() const { return delay == 0 ? 1 : delay + 2; }

  /// For people: "each rank updates all weights".
  std::string description(const Network& network) const;
};

/// How one rank's gradients become everyone's weights. It has three parts: a placement of the weights, a reducer of the
/// gradients, and a delay between the two.
///
/// A step calls `send` after its backward pass. `delay` steps later, which is mostly at once, it calls `reduce`,
/// updates the `owned` weights, and has the placement publish them. The exchange listens to the step's last pass.
class Exchange final : public PassListener {
 public:
  Exchange(Job& job, const Network& network, Backend& backend, Collective& collective, const ExchangeOptions& options);
  ~Exchange() override;

  const ExchangeOptions& options() const { return options_; }
  Placement& placement() const { return *placement_; }

  /// As `ParameterStore::Locate`.
  std::optional<ParameterStore::Place> place_of(const Parameter& parameter) const;

  /// The weights that this rank writes, ascending. It has all those of sparse tensors.
  std::span<const HeldRun> held_weights() const { return held_weights_; }
  std::span<float> sparse_weights() const { return sparse_weights_.floats(); }

  /// Whether each weight of a parameter that is not frozen is updated by one rank alone.
  bool has_one_owner(const Parameter& parameter) const;

  /// Whether a pass must replace the gradients, since they leave after each one.
  bool reduces_each_pass() const { return options_.sharding == Sharding::full && options_.pieces == 0; }

  /// Selects the ring's slot for `step`. The methods below act on that slot.
  void select_step(std::uint64_t step) { current_ = &steps_[step % steps_.size()]; }

  /// As for a `Reducer`.
  void assign_shards(const Partition& partition, int rank, std::vector<BatchShard>& batch_shards);
  std::span<float> gradients() const { return current_->reducer->gradients(); }

  /// Where a step writes its own votes, and finds the sums over all ranks after `reduce`.
  StepSums* sums() const { return current_->reducer->sums(); }

  /// Each rank's step time, appended to the sums. Empty unless the slicer needs them.
  std::span<float> times() const { return {reinterpret_cast<float*>(sums() + 1), times_}; }

  void begin_pass(bool is_training) override { placement_->begin_pass(is_training); }
  void before_node(std::size_t node, bool is_backward) override;
  void have_gradients(std::size_t begin) override { current_->reducer->have_gradients(begin); }

  void send();

  /// Completes the gradients below, and the `sums`. Under a delay it may be called early, and again in its turn.
  void reduce();
  std::span<const OwnedRun> owned() const { return current_->owned; }
  std::span<const SparseGradient> sparse_gradients() const;

  /// Like `select_step`, and the weights go back to what that step saw. Training cannot continue after it.
  void rewind_to(std::uint64_t step);

  /// The gradients that are still to be applied after that many `steps`, once they have been reduced.
  std::vector<NamedState> state(std::uint64_t steps) const;

 private:
  struct Step {
    std::unique_ptr<Reducer> reducer;
    std::vector<OwnedRun> owned;
    Buffer weights_seen;  ///< Under a delay, to run the step again if it met a NaN.
  };

  std::span<float> sparse_counts() const;

  ExchangeOptions options_;
  const Network& network_;
  Backend& backend_;
  std::size_t times_;
  std::unique_ptr<Placement> placement_;
  std::unique_ptr<SparseReducer> sparse_;  ///< Null without sparse tensors.
  Buffer sparse_weights_;
  std::vector<HeldRun> held_weights_;
  std::vector<Step> steps_;  ///< A ring.
  Step* current_ = nullptr;
  Step* latest_sent_ = nullptr;  ///< Null without a delay.
};

}  // namespace lockstep
