#include "exchange/unit_reducer.hpp"

namespace lockstep {

UnitReducer::UnitReducer(const PlacementParts& parts, const Units& units, const UnitShards& shards,
                         std::span<float> slots, std::span<const HeldRun> owned, const float* weights,
                         std::size_t sums_bytes)
    : backend_(parts.backend),
      collective_(parts.collective),
      units_(units),
      shards_(shards),
      slots_(slots),
      weights_(weights),
      shard_(backend_.allocate(shards.trainable_floats * sizeof(float))),
      sums_(backend_.allocate(sums_bytes)),
      norm_(parts.network, sums_of(owned), backend_),
      pending_(units.slots.size()) {}

std::vector<HeldRun> UnitReducer::sums_of(std::span<const HeldRun> owned) const {
  std::vector<HeldRun> sums;
  for (const HeldRun& run : owned) sums.push_back({run.range, UnitReducer::sum_of(run)});
  return sums;
}

std::span<float> UnitReducer::gradients_of(std::size_t unit) const {
  return slots_.subspan(units_.slots[units_.list[unit].slot].gradients.begin, units_.list[unit].trainable_floats);
}

void UnitReducer::assign_shards(const Partition& partition, int rank, std::vector<BatchShard>& batch_shards) {
  Reducer::assign_shards(partition, rank, batch_shards);
  is_first_pass_ = true;
}

void UnitReducer::open(std::size_t unit) {
  add_to_shard(pending_[units_.list[unit].slot]);
  if (!gradients_of(unit).empty()) backend_.copy(gradients_of(unit), nullptr);
}

void UnitReducer::close(std::size_t unit) {
  if (gradients_of(unit).empty()) return;
  Request latest;
  for (const UnitShards::Bucket& bucket : shards_.buckets[unit]) {
    if (bucket.is_trainable)
      latest = collective_.reduce_scatter(slice(gradients_of(unit), bucket.floats), "reduction of a block's gradients");
  }
  pending_[units_.list[unit].slot] = Pending{unit, collective_.end_reads(latest)};
}

void UnitReducer::end_pass() {
  for (std::optional<Pending>& pending : pending_) add_to_shard(pending);
  is_first_pass_ = false;
}

void UnitReducer::add_to_shard(std::optional<Pending>& pending) {
  if (!pending) return;
  collective_.await(pending->request);
  for (const UnitShards::Bucket& bucket : shards_.buckets[pending->unit]) {
    if (!bucket.is_trainable || bucket.own.empty()) continue;
    const Matrix total{&shard_.floats()[bucket.shard_offset], bucket.own.size() / kCacheLineFloats, kCacheLineFloats};
    const ConstMatrix addend{&gradients_of(pending->unit)[bucket.own.begin], total.rows, total.columns};
    if (is_first_pass_) {
      backend_.copy(total.values(), addend.data);
    } else {
      backend_.run(op::Add{total, addend, Fused::nothing, total});
    }
  }
  pending.reset();
}

void UnitReducer::reduce() {
  norm_.measure(&sums()->gradient_squares);
  collective_.await(collective_.all_reduce(sum_in_place(sums_.floats()), "all-reduce of the loss and the norm"));
}

}  // namespace lockstep
