#include <array>
#include <utility>

#include "exchange/buckets.hpp"
#include "exchange/gradient_norm.hpp"
#include "exchange/placement.hpp"

namespace lockstep {
namespace {

constexpr std::string_view kAllReduceLabel = "all-reduce of the gradients";

// None if everything goes in one message, after backward.
std::vector<Range> early_buckets(const Network& network, const Collective& collective) {
  // A smaller bucket costs more in latency than overlap saves. A layer's gradients come all at once, so none is split.
  constexpr std::size_t kMinBucketFloats = 256 << 10;
  if (!collective.overlaps()) return {};
  std::vector<Range> buckets =
      cut_into_buckets(network.layer_starts(), network.dense_range(), kMinBucketFloats, network.flat_size());
  if (buckets.size() == 1) buckets.clear();
  return buckets;
}

/// A step sends one message; or, if the collective overlaps and the model is large, buckets as backward completes them.
/// A delayed step's message is summed beside the next steps.
class AllReducer final : public Reducer {
 public:
  AllReducer(const PlacementParts& parts, std::size_t sums_bytes, bool is_delayed)
      : collective_(parts.collective),
        is_delayed_(is_delayed),
        needs_polling_(parts.backend.streams() == nullptr),
        message_(collective_.allocate(parts.network.dense_range().size() * sizeof(float) + sums_bytes)),
        gradients_{parts.network.dense_range(), message_.floats().data()},
        buckets_(is_delayed ? std::vector<Range>() : early_buckets(parts.network, collective_)),
        unsent_(buckets_.size()),
        norm_(parts.network, std::array{gradients_}, parts.backend) {}

  std::span<float> gradients() const override { return gradients_.span(); }
  StepSums* sums() const override { return reinterpret_cast<StepSums*>(&message_.floats()[gradients().size()]); }
  float* sum_of(const HeldRun& weights) const override { return gradients_.within(weights.range).values; }

  void have_gradients(std::size_t begin) override {
    for (; unsent_ > 0 && buckets_[unsent_ - 1].begin >= begin; --unsent_)
      collective_.all_reduce(sum_in_place(gradients_.within(buckets_[unsent_ - 1]).span()), kAllReduceLabel);
  }

  void send() override {
    have_gradients(0);
    unsent_ = buckets_.size();
    const std::span<float> rest = message_.floats().subspan(buckets_.empty() ? 0 : gradients().size());
    request_ = is_delayed_ ? collective_.start_sum(rest, kAllReduceLabel)
                           : collective_.all_reduce(sum_in_place(rest), kAllReduceLabel);
  }

  void poll() override {
    if (needs_polling_) request_.finished();
  }

  void reduce() override {
    if (request_.queue != nullptr) collective_.await(std::exchange(request_, {}));
    norm_.measure(&sums()->gradient_squares);
  }

 private:
  Collective& collective_;
  bool is_delayed_;
  bool needs_polling_;  ///< MPI moves a sum only while it is asked about it, unlike a GPU's transport.
  Buffer message_;      ///< The gradients, and behind them the sums.
  HeldRun gradients_;
  std::vector<Range> buckets_;
  std::size_t unsent_;  ///< The first buckets, whose gradients have yet to leave.
  GradientNorm norm_;
  Request request_;
};

class Replicated final : public Placement {
 public:
  Replicated(const PlacementParts& parts, bool is_delayed)
      : parts_(parts),
        is_delayed_(is_delayed),
        memory_(parts.backend.allocate(parts.network.dense_range().size() * sizeof(float))),
        weights_{parts.network.dense_range(), memory_.floats().data()} {}

  std::optional<ParameterStore::Place> place_of(const Parameter& parameter) const override {
    return place_in(weights_, parameter);
  }

  std::vector<HeldRun> owned() const override { return {weights_}; }

  std::unique_ptr<Reducer> make_reducer(std::size_t sums_bytes) override {
    return std::make_unique<AllReducer>(parts_, sums_bytes, is_delayed_);
  }

 private:
  PlacementParts parts_;
  bool is_delayed_;
  Buffer memory_;
  HeldRun weights_;
};

}  // namespace

std::unique_ptr<Placement> make_replicated(const PlacementParts& parts, bool is_delayed) {
  return std::make_unique<Replicated>(parts, is_delayed);
}

}  // namespace lockstep
