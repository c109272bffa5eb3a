#include <algorithm>
#include <utility>

#include "cluster/runtime.hpp"
#include "exchange/placement.hpp"
#include "exchange/unit_reducer.hpp"

namespace lockstep {
namespace {

Collective::ShardedBuffers allocate_slots(const PlacementParts& parts, const Units& units) {
  const auto bytes_for = [](std::size_t floats) { return std::max(floats * sizeof(float), kCacheLineBytes); };
  return parts.collective.allocate_sharded(bytes_for(parts.makes_reducer ? units.slots.back().gradients.end : 0),
                                           bytes_for(units.slots.back().weights.end));
}

/// A pass visits the units in order, and in training then goes back to the first that learns.
///
/// Ranks may have different numbers of passes, or abandon one. So before each pass or fetch all ranks say what they
/// want next, and all do the collectives of the greatest need, whether it is theirs or not.
class FullySharded final : public Placement {
 public:
  explicit FullySharded(const PlacementParts& parts)
      : parts_(parts),
        units_(parts.network),
        slots_(allocate_slots(parts, units_)),
        shards_(units_, parts.collective),
        // Never empty, since a null part would mean one that is in place.
        shard_(parts.backend.allocate(shards_.floats * sizeof(float) + kCacheLineBytes)),
        contents_(units_.slots.size()) {
    const auto learns = [](const Node& node) { return node.wiring.learns; };
    const std::span<const Node> nodes = parts.network.nodes();
    const std::size_t first = units_.of_node.at(std::ranges::find_if(nodes, learns) - nodes.begin());
    visits_in_training_ = 2 * last_unit() - first + 1;
  }

  std::optional<ParameterStore::Place> place_of(const Parameter& parameter) const override {
    const std::optional<Units::Member>& member = units_.members[parameter.id];
    if (!member) return {};
    const Units::Slot& slot = units_.slots[units_.list[member->unit].slot];
    return ParameterStore::Place{&slots_.gathered.floats()[slot.weights.begin + member->floats.begin],
                                 slot.gradients.begin + member->floats.begin};
  }

  std::vector<HeldRun> owned() const override {
    std::vector<HeldRun> runs;
    for (const Parameter& parameter : parts_.network.parameters()) {
      if (parameter.is_frozen()) continue;
      for (const HeldRun& run : shard_in_floats(parameter)) {
        const Range range{parameter.range.begin + run.range.begin, parameter.range.begin + run.range.end};
        if (!runs.empty() && runs.back().range.end == range.begin && runs.back().within(range).values == run.values) {
          runs.back().range.end = range.end;
        } else {
          runs.push_back({range, run.values});
        }
      }
    }
    return runs;
  }

  std::vector<HeldRun> shard_of_frozen(const Parameter& parameter) const override {
    const std::size_t in_a_float = sizeof(float) / bytes_of(parameter.storage);
    std::vector<HeldRun> runs = shard_in_floats(parameter);
    for (HeldRun& run : runs)
      run.range = overlap({run.range.begin * in_a_float, run.range.end * in_a_float}, {0, parameter.size()});
    return runs;
  }

  std::unique_ptr<Reducer> make_reducer(std::size_t sums_bytes) override {
    auto reducer = std::make_unique<UnitReducer>(parts_, units_, shards_, slots_.addends.floats(), owned(),
                                                 shard_.floats().data(), sums_bytes);
    reducer_ = reducer.get();
    return reducer;
  }

  void begin_pass(bool is_training) override { request(is_training ? kTraining : kEvaluation); }

  void before_node(std::size_t node, bool is_backward) override {
    visit_until(is_backward ? 2 * last_unit() - units_.of_node[node] : units_.of_node[node]);
  }

  void publish() override { std::ranges::fill(contents_, Content()); }

  void fetch(const Parameter& parameter) override {
    const std::optional<Units::Member>& member = units_.members[parameter.id];
    if (member && content_for(member->unit).unit != member->unit) request(kFirstUnit + member->unit);
  }

  void serve() override { request(kNothing); }

 private:
  using Need = std::uint64_t;
  static constexpr Need kNothing = 0;
  static constexpr Need kEvaluation = 1;
  static constexpr Need kTraining = 2;
  static constexpr Need kFirstUnit = 3;

  /// Of a slot.
  struct Content {
    std::optional<std::size_t> unit;
    std::optional<Request> arrival;  ///< Until it has been awaited.
  };

  std::size_t last_unit() const { return units_.list.size() - 1; }
  std::size_t unit_at(std::size_t visit) const { return visit <= last_unit() ? visit : 2 * last_unit() - visit; }
  Content& content_for(std::size_t unit) { return contents_[units_.list[unit].slot]; }

  std::span<float> weights_of(std::size_t unit) const {
    return slots_.gathered.floats().subspan(units_.slots[units_.list[unit].slot].weights.begin,
                                            units_.list[unit].floats);
  }

  std::vector<HeldRun> shard_in_floats(const Parameter& parameter) const {
    const std::optional<Units::Member>& member = units_.members[parameter.id];
    if (!member) return {};
    std::vector<HeldRun> runs;
    for (const UnitShards::Bucket& bucket : shards_.buckets[member->unit])
      runs.push_back({bucket.own, &shard_.floats()[bucket.shard_offset]});
    return held_of(runs, member->floats);
  }

  void request(Need own) {
    while (begin_highest(own) != own) continue;
  }

  // The host blocks in MPI only once its GPU is idle, since it could not see NCCL's errors from there.
  Need begin_highest(Need need) {
    finish_pass();
    parts_.job.runtime().wait(parts_.backend.fence());
    parts_.job.all_reduce(std::span(&need, 1), "choice of the next weights to gather", ReduceOp::max);
    if (need >= kFirstUnit) {
      gather(need - kFirstUnit);
      await(need - kFirstUnit);
    } else if (need != kNothing) {
      next_visit_ = 0;
      visits_ = need == kTraining ? visits_in_training_ : units_.list.size();
      reduces_ = need == kTraining && reducer_ != nullptr;
    }
    return need;
  }

  void finish_pass() {
    if (visits_ == 0) return;
    visit_until(visits_ - 1);
    if (reduces_) {
      reducer_->close(unit_at(visits_ - 1));
      reducer_->end_pass();
    }
    visits_ = 0;
  }

  // The last unit's forward and backward are one visit, and a tied unit's gradients may be written from forward on.
  void visit_until(std::size_t last) {
    for (; next_visit_ <= last; ++next_visit_) {
      const std::size_t unit = unit_at(next_visit_);
      if (reduces_ && next_visit_ > last_unit()) reducer_->close(unit + 1);
      gather(unit);
      if (next_visit_ + 1 < visits_) gather(unit_at(next_visit_ + 1));
      await(unit);
      if (reduces_ && units_.list[unit].is_tied == (next_visit_ < last_unit())) reducer_->open(unit);
    }
  }

  void gather(std::size_t unit) {
    Content& content = content_for(unit);
    if (std::exchange(content.unit, unit) == unit) return;
    for (const UnitShards::Bucket& bucket : shards_.buckets[unit]) {
      content.arrival = parts_.collective.all_gather(slice(weights_of(unit), bucket.floats),
                                                     &shard_.floats()[bucket.shard_offset], "all-gather of a block");
    }
  }

  void await(std::size_t unit) {
    if (const std::optional<Request> arrival = std::exchange(content_for(unit).arrival, std::nullopt)) {
      parts_.collective.await(*arrival);
      parts_.backend.weights_changed(weights_of(unit));
    }
  }

  PlacementParts parts_;
  Units units_;
  Collective::ShardedBuffers slots_;
  UnitShards shards_;
  Buffer shard_;
  std::vector<Content> contents_;
  std::size_t visits_in_training_ = 0;
  UnitReducer* reducer_ = nullptr;

  // Of the pass under way.
  std::size_t visits_ = 0;  ///< 0 if there is none.
  std::size_t next_visit_ = 0;
  bool reduces_ = false;
};

}  // namespace

std::unique_ptr<Placement> make_fully_sharded(const PlacementParts& parts) {
  return std::make_unique<FullySharded>(parts);
}

}  // namespace lockstep
