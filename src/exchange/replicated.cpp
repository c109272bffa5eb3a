#include "exchange/replicated.hpp"

#include "exchange/buckets.hpp"
#include "exchange/gradient_norm.hpp"

namespace lockstep {
namespace {

constexpr std::string_view kLabel = "all-reduce of the gradients";

// A smaller bucket costs more in latency than overlap saves. A layer's gradients come all at once, so none is split.
constexpr std::size_t kMinBucketFloats = 256 << 10;

// None if everything goes in one message, after backward.
std::vector<Range> early_buckets(const Network& network, const Collective& collective) {
  if (!collective.overlaps()) return {};
  std::vector<Range> buckets =
      cut_into_buckets(network.layer_starts(), network.flat_size(), kMinBucketFloats, network.flat_size());
  if (buckets.size() == 1) buckets.clear();
  return buckets;
}

class ReplicatedExchange final : public Exchange {
 public:
  ReplicatedExchange(const Network& network, std::size_t times, Backend& backend, Collective& collective)
      : Exchange(times),
        collective_(collective),
        weights_(backend.allocate(network.flat_size() * sizeof(float))),
        message_(collective.allocate(network.flat_size() * sizeof(float) + sums_bytes())),
        buckets_(early_buckets(network, collective)),
        unsent_(buckets_.size()),
        norm_(network, std::array{Range{0, network.flat_size()}}, backend) {}

  std::string description() const override { return "each rank updates all weights"; }

  std::span<float> weights() const override { return weights_.floats(); }
  std::span<float> gradients() const override { return message_.floats().first(weights().size()); }
  StepSums* sums() const override { return reinterpret_cast<StepSums*>(&message_.floats()[weights().size()]); }
  std::vector<Range> owned() const override { return {{0, weights().size()}}; }

  void have_gradients(std::size_t begin) override { send_buckets_from(begin); }

  void reduce() override {
    send_buckets_from(0);
    unsent_ = buckets_.size();
    const std::span<float> rest = message_.floats().subspan(buckets_.empty() ? 0 : weights().size());
    collective_.await(collective_.all_reduce(sum_in_place(rest), kLabel));
    norm_.measure(gradients(), &sums()->gradient_squares);
  }

 private:
  void send_buckets_from(std::size_t begin) {
    for (; unsent_ > 0 && buckets_[unsent_ - 1].begin >= begin; --unsent_) {
      collective_.all_reduce(sum_in_place(slice(gradients(), buckets_[unsent_ - 1])), kLabel);
    }
  }

  Collective& collective_;
  Buffer weights_;
  Buffer message_;  ///< The gradients, and behind them the sums.
  std::vector<Range> buckets_;
  std::size_t unsent_;  ///< The first buckets, whose gradients have yet to leave.
  GradientNorm norm_;
};

}  // namespace

std::unique_ptr<Exchange> make_replicated_exchange(const Network& network, std::size_t times, Backend& backend,
                                                   Collective& collective, MemoryBudget& memory) {
  memory.reserve(2 * static_cast<double>(network.flat_size() * sizeof(float)), "the model's weights and gradients");
  return std::make_unique<ReplicatedExchange>(network, times, backend, collective);
}

}  // namespace lockstep
