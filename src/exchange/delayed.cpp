#include "exchange/delayed.hpp"

#include <utility>

#include "core/error.hpp"
#include "exchange/gradient_norm.hpp"

namespace lockstep {
namespace {

// One slot for the current step, `delay` for those in flight, and one more: the host learns of a NaN a step after its
// update was launched, and then needs that step's slot to trace it.
std::size_t slots_for(std::size_t delay) { return delay + 2; }

class DelayedExchange final : public Exchange {
 public:
  DelayedExchange(const Network& network, std::size_t times, std::size_t delay, Backend& backend,
                  Collective& collective)
      : Exchange(times),
        backend_(backend),
        collective_(collective),
        delay_(delay),
        weights_(backend.allocate(network.flat_size() * sizeof(float))),
        norm_(network, std::array{Range{0, network.flat_size()}}, backend) {
    const std::size_t bytes = weights_.floats().size_bytes();
    while (slots_.size() < slots_for(delay))
      slots_.push_back({collective.allocate(bytes + sums_bytes()), backend.allocate(bytes)});
  }

  std::string description() const override {
    return fmt::format("each rank updates all weights, {} late", format_count(delay_, "step"));
  }

  std::span<float> weights() const override { return weights_.floats(); }
  std::span<float> gradients() const override { return slots_[slot_].message.floats().first(weights().size()); }
  StepSums* sums() const override { return reinterpret_cast<StepSums*>(gradients().data() + gradients().size()); }
  std::vector<Range> owned() const override { return {{0, weights().size()}}; }

  void need_weights(std::size_t /*end*/) override { help_along(); }
  void have_gradients(std::size_t /*begin*/) override { help_along(); }

  void send() override {
    Slot& slot = slots_[slot_];
    latest_ = slot.request = collective_.start_sum(slot.message.floats(), "all-reduce of the gradients");
    copy(weights_, slot.weights_seen);
  }

  void reduce() override {
    await(std::exchange(slots_[slot_].request, {}));
    norm_.measure(gradients(), &sums()->gradient_squares);
  }

  std::size_t delay() const override { return delay_; }
  void turn_to(std::uint64_t step) override { slot_ = step % slots_.size(); }

  void rewind_to(std::uint64_t step) override {
    await(latest_);
    turn_to(step);
    copy(slots_[slot_].weights_seen, weights_);
    backend_.weights_changed(weights());
  }

  std::vector<NamedState> state(std::uint64_t steps) const override {
    std::vector<NamedState> all;
    for (std::size_t age = 1; age <= delay_; ++age) {
      const Slot& slot = slots_[(steps + slots_.size() - age) % slots_.size()];
      all.push_back({fmt::format("in_flight_{}", age), {{{0, weights().size()}, slot.message.floats().data()}}});
    }
    return all;
  }

 private:
  struct Slot {
    Buffer message;       ///< The gradients, and behind them the sums.
    Buffer weights_seen;  ///< The weights that the step used, to run it again if it met a NaN.
    Request request;
  };

  void await(Request request) {
    if (request.queue != nullptr) collective_.await(request);
  }

  // MPI moves a sum only while it is polled, so each layer polls it. A GPU's transport needs no polling.
  void help_along() const {
    if (backend_.streams() == nullptr) latest_.finished();
  }

  void copy(const Buffer& source, const Buffer& target) {
    const std::size_t rows = weights().size() / kCacheLineFloats;
    backend_.run(op::Add{{source.floats().data(), rows, kCacheLineFloats},
                         {},
                         Fused::nothing,
                         {target.floats().data(), rows, kCacheLineFloats}});
  }

  Backend& backend_;
  Collective& collective_;
  std::size_t delay_;
  Buffer weights_;
  GradientNorm norm_;
  std::vector<Slot> slots_;  ///< A ring, by step.
  std::size_t slot_ = 0;
  Request latest_;
};

}  // namespace

std::unique_ptr<Exchange> make_delayed_exchange(const Network& network, std::size_t times, std::size_t delay,
                                                Backend& backend, Collective& collective, MemoryBudget& memory) {
  if (!network.sparse_tensors().empty()) refuse("{}", kStalenessNeedsDenseGradients);
  memory.reserve(static_cast<double>((1 + 2 * slots_for(delay)) * network.flat_size() * sizeof(float)),
                 "the weights and gradients of the steps that --staleness keeps in flight");
  return std::make_unique<DelayedExchange>(network, times, delay, backend, collective);
}

}  // namespace lockstep
