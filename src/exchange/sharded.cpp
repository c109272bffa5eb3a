#include "exchange/sharded.hpp"

#include "comm/sharding.hpp"
#include "exchange/buckets.hpp"
#include "exchange/gradient_norm.hpp"

namespace lockstep {
namespace {

class ShardedExchange final : public Exchange {
 public:
  ShardedExchange(const Network& network, std::size_t times, Backend& backend, Collective& collective,
                  Sharding::Buffers buffers)
      : Exchange(times),
        backend_(backend),
        collective_(collective),
        sharding_(*collective.sharding()),
        buffers_(std::move(buffers)),
        buckets_(cut_into_buckets(network.layer_starts(), network.flat_size(), sharding_.min_floats(),
                                  sharding_.max_floats())),
        requests_(buckets_.size()),
        unsent_(buckets_.size()),
        arrived_(buckets_.size()),
        norm_(network, ShardedExchange::owned(), backend),
        sums_(backend.allocate(sums_bytes())) {}

  std::string description() const override { return "its state is sharded over the ranks (ZeRO-1)"; }

  std::span<float> weights() const override { return buffers_.gathered.floats(); }
  std::span<float> gradients() const override { return buffers_.addends.floats(); }
  StepSums* sums() const override { return sums_.as<StepSums>().data(); }

  std::vector<Range> owned() const override {
    std::vector<Range> parts;
    for (const Range bucket : buckets_) parts.push_back(sharding_.own_part(bucket));
    return parts;
  }

  void need_weights(std::size_t end) override { await_weights_before(end); }
  void have_gradients(std::size_t begin) override { send_gradients_from(begin); }

  // The last all-reduce also shows that no rank still reads the weights or the gradients.
  void reduce() override {
    send_gradients_from(0);
    for (std::size_t i = buckets_.size(); i-- > 0;) {
      collective_.await(requests_[i]);
      norm_.measure_from(gradients(), buckets_[i].begin);
    }
    unsent_ = buckets_.size();
    norm_.measure(gradients(), &sums()->gradient_squares);
    collective_.await(collective_.all_reduce(sum_in_place(sums_.floats()), "all-reduce of the loss and the norm"));
  }

  void publish() override {
    for (std::size_t i = 0; i < buckets_.size(); ++i) {
      requests_[i] = sharding_.all_gather(slice(weights(), buckets_[i]), "all-gather of the weights");
    }
    arrived_ = 0;
  }

  void await_weights() override { await_weights_before(weights().size()); }

 private:
  void send_gradients_from(std::size_t begin) {
    while (unsent_ > 0 && buckets_[unsent_ - 1].begin >= begin) {
      --unsent_;
      requests_[unsent_] =
          sharding_.reduce_scatter(slice(gradients(), buckets_[unsent_]), "reduction of the gradients");
    }
  }

  void await_weights_before(std::size_t end) {
    for (; arrived_ < buckets_.size() && buckets_[arrived_].begin < end; ++arrived_) {
      collective_.await(requests_[arrived_]);
      backend_.weights_changed(slice(weights(), buckets_[arrived_]));
    }
  }

  Backend& backend_;
  Collective& collective_;
  Sharding& sharding_;
  Sharding::Buffers buffers_;
  std::vector<Range> buckets_;
  std::vector<Request> requests_;  ///< Each bucket's latest.
  std::size_t unsent_;             ///< How many buckets, from the first, have yet to send their gradients.
  std::size_t arrived_;            ///< How many buckets, from the first, have received their weights.
  GradientNorm norm_;
  Buffer sums_;
};

}  // namespace

std::unique_ptr<Exchange> make_sharded_exchange(const Network& network, std::size_t times, Backend& backend,
                                                Collective& collective, MemoryBudget& memory) {
  if (collective.sharding() == nullptr) return nullptr;
  const std::size_t bytes = network.flat_size() * sizeof(float);
  // A copy of the budget, since the fallback reserves its own.
  MemoryBudget left = memory;
  left.reserve(2 * static_cast<double>(bytes), "the model's weights and gradients");
  std::optional<Sharding::Buffers> buffers = collective.sharding()->allocate_sharded(bytes);
  if (!buffers) return nullptr;
  memory = left;
  return std::make_unique<ShardedExchange>(network, times, backend, collective, std::move(*buffers));
}

}  // namespace lockstep
