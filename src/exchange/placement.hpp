#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "comm/collective.hpp"
#include "exchange/reducer.hpp"
#include "lockstep/job.hpp"
#include "nn/workspace.hpp"

namespace lockstep {

/// Where the dense weights lie, and which of them this rank updates. It listens to each pass, so that weights can
/// arrive as they are needed.
class Placement : public PassListener {
 public:
  /// Where a pass reads a parameter, and writes its gradient for `make_reducer`'s reducer. Nothing for a frozen one
  /// that is not this placement's to keep.
  virtual std::optional<ParameterStore::Place> place_of(const Parameter& parameter) const = 0;

  /// The weights that this rank writes, ascending.
  virtual std::vector<HeldRun> owned() const = 0;

  /// This rank's shard of a frozen parameter that has a place here, by its elements.
  virtual std::vector<HeldRun> shard_of_frozen(const Parameter& /*parameter*/) const { return {}; }

  /// The fastest one for this placement, which adds in the transport's order. `sums_bytes` start with the `StepSums`.
  /// Only a replicated placement can make several.
  virtual std::unique_ptr<Reducer> make_reducer(std::size_t sums_bytes) = 0;

  /// Hands the `owned` weights to all ranks. They arrive by `before_node`, or by `await_weights`.
  virtual void publish() {}
  virtual void await_weights() {}

  // Under full sharding a rank needs all others for each pass, and for each weight that it reads.

  /// Brings a parameter to its place, until the next call or pass.
  virtual void fetch(const Parameter& /*parameter*/) {}

  /// Takes part in other ranks' passes and fetches, until all have come here. Every rank calls it once it has none of
  /// its own left, or has failed in one, unless all are sure to have made the same calls.
  virtual void serve() {}
};

/// For weights that lie end to end, as their gradients do.
inline std::optional<ParameterStore::Place> place_in(const HeldRun& weights, const Parameter& parameter) {
  if (parameter.is_frozen()) return {};
  return ParameterStore::Place{weights.within(parameter.range).values, parameter.range.begin - weights.range.begin};
}

struct PlacementParts {
  Job& job;
  const Network& network;
  Backend& backend;
  Collective& collective;
  bool makes_reducer = true;  ///< Otherwise it needs no memory for gradients.
};

/// Every rank holds all weights, gets the sum of all gradients, and makes the same update.
std::unique_ptr<Placement> make_replicated(const PlacementParts& parts, bool is_delayed);

/// ZeRO-1. Each rank sums, updates and publishes its own part of every bucket, as a parameter server's shard would.
/// Gradients leave during the backward pass, and weights arrive during the next forward pass.
std::unique_ptr<Placement> make_sharded_optimizer(const PlacementParts& parts);

/// ZeRO-3. A rank keeps only its shard of the weights and gradients, and gathers one unit ahead of a pass.
std::unique_ptr<Placement> make_fully_sharded(const PlacementParts& parts);

}  // namespace lockstep
