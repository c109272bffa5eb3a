#pragma once

#include "exchange/gradient_norm.hpp"
#include "exchange/placement.hpp"
#include "exchange/units.hpp"

namespace lockstep {

/// The reducer of full sharding. Each pass writes a unit's gradients into its slot, from where they are
/// reduce-scattered and added to their owners' shards.
class UnitReducer final : public Reducer {
 public:
  /// `owned` lie in the shard of the weights that starts at `weights`.
  UnitReducer(const PlacementParts& parts, const Units& units, const UnitShards& shards, std::span<float> slots,
              std::span<const HeldRun> owned, const float* weights, std::size_t sums_bytes);

  std::span<float> gradients() const override { return slots_; }
  StepSums* sums() const override { return sums_.as<StepSums>().data(); }
  float* sum_of(const HeldRun& weights) const override { return shard_.floats().data() + (weights.values - weights_); }
  void assign_shards(const Partition& partition, int rank, std::vector<BatchShard>& batch_shards) override;
  void reduce() override;

  // All ranks make these calls for each pass, whether they compute it or not.

  /// Leaves the unit's gradients at zero.
  void open(std::size_t unit);
  void close(std::size_t unit);
  void end_pass();

 private:
  /// Gradients that have left a slot.
  struct Pending {
    std::size_t unit;
    Request request;
  };

  std::vector<HeldRun> sums_of(std::span<const HeldRun> owned) const;
  std::span<float> gradients_of(std::size_t unit) const;
  void add_to_shard(std::optional<Pending>& pending);

  Backend& backend_;
  Collective& collective_;
  const Units& units_;
  const UnitShards& shards_;
  std::span<float> slots_;
  const float* weights_;
  Buffer shard_;
  Buffer sums_;
  GradientNorm norm_;
  std::vector<std::optional<Pending>> pending_;  ///< For each slot.
  bool is_first_pass_ = true;
};

}  // namespace lockstep
