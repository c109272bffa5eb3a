#include "exchange/buckets.hpp"
#include "exchange/gradient_norm.hpp"
#include "exchange/placement.hpp"

namespace lockstep {
namespace {

std::vector<HeldRun> own_parts(const HeldRun& whole, std::span<const Range> buckets, const Collective& collective) {
  std::vector<HeldRun> parts;
  for (const Range bucket : buckets) parts.push_back(whole.within(collective.own_part(bucket)));
  return parts;
}

/// Reduce-scatters each bucket once backward has passed it.
class BucketReducer final : public Reducer {
 public:
  BucketReducer(const PlacementParts& parts, HeldRun gradients, std::span<const Range> buckets, std::size_t sums_bytes)
      : collective_(parts.collective),
        gradients_(gradients),
        buckets_(buckets),
        requests_(buckets.size()),
        unsent_(buckets.size()),
        norm_(parts.network, own_parts(gradients, buckets, collective_), parts.backend),
        sums_(parts.backend.allocate(sums_bytes)) {}

  std::span<float> gradients() const override { return gradients_.span(); }
  StepSums* sums() const override { return sums_.as<StepSums>().data(); }
  float* sum_of(const HeldRun& weights) const override { return gradients_.within(weights.range).values; }

  void have_gradients(std::size_t begin) override {
    while (unsent_ > 0 && buckets_[unsent_ - 1].begin >= begin) {
      --unsent_;
      requests_[unsent_] =
          collective_.reduce_scatter(gradients_.within(buckets_[unsent_]).span(), "reduction of the gradients");
    }
  }

  // The last all-reduce also shows that no rank still reads the weights or the gradients.
  void reduce() override {
    have_gradients(0);
    for (std::size_t i = buckets_.size(); i-- > 0;) {
      collective_.await(requests_[i]);
      norm_.measure_from(buckets_[i].begin);
    }
    unsent_ = buckets_.size();
    norm_.measure(&sums()->gradient_squares);
    collective_.await(collective_.all_reduce(sum_in_place(sums_.floats()), "all-reduce of the loss and the norm"));
  }

 private:
  Collective& collective_;
  HeldRun gradients_;
  std::span<const Range> buckets_;
  std::vector<Request> requests_;
  std::size_t unsent_;  ///< How many buckets, from the first, have yet to leave.
  GradientNorm norm_;
  Buffer sums_;
};

class ShardedOptimizer final : public Placement {
 public:
  ShardedOptimizer(const PlacementParts& parts, std::size_t bytes)
      : parts_(parts),
        collective_(parts.collective),
        buffers_(collective_.allocate_sharded(parts.makes_reducer ? bytes : kCacheLineBytes, bytes)),
        weights_{parts.network.dense_range(), buffers_.gathered.floats().data()},
        buckets_(cut_into_buckets(parts.network.layer_starts(), weights_.range, collective_.min_floats(),
                                  collective_.max_floats())),
        requests_(buckets_.size()),
        arrived_(buckets_.size()) {}

  std::optional<ParameterStore::Place> place_of(const Parameter& parameter) const override {
    return place_in(weights_, parameter);
  }

  std::vector<HeldRun> owned() const override { return own_parts(weights_, buckets_, collective_); }

  std::unique_ptr<Reducer> make_reducer(std::size_t sums_bytes) override {
    return std::make_unique<BucketReducer>(parts_, HeldRun{weights_.range, buffers_.addends.floats().data()}, buckets_,
                                           sums_bytes);
  }

  void before_node(std::size_t node, bool /*is_backward*/) override {
    await_weights_before(parts_.network.nodes()[node].flat_range.end);
  }

  void publish() override {
    for (std::size_t i = 0; i < buckets_.size(); ++i)
      requests_[i] = collective_.all_gather(weights_.within(buckets_[i]).span(), nullptr, "all-gather of the weights");
    arrived_ = 0;
    // Without this placement's reducer, passes may run on several threads, none of which may wait for the others.
    if (!parts_.makes_reducer) await_weights();
  }

  void await_weights() override { await_weights_before(weights_.range.end); }

 private:
  void await_weights_before(std::size_t end) {
    for (; arrived_ < buckets_.size() && buckets_[arrived_].begin < end; ++arrived_) {
      collective_.await(requests_[arrived_]);
      parts_.backend.weights_changed(weights_.within(buckets_[arrived_]).span());
    }
  }

  PlacementParts parts_;
  Collective& collective_;
  Collective::ShardedBuffers buffers_;
  HeldRun weights_;
  std::vector<Range> buckets_;
  std::vector<Request> requests_;
  std::size_t arrived_;  ///< How many buckets, from the first, have received their weights.
};

}  // namespace

std::unique_ptr<Placement> make_sharded_optimizer(const PlacementParts& parts) {
  return std::make_unique<ShardedOptimizer>(parts, parts.network.dense_range().size() * sizeof(float));
}

}  // namespace lockstep
