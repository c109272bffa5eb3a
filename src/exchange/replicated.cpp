#include "exchange/replicated.hpp"

namespace lockstep {
namespace {

class ReplicatedExchange final : public Exchange {
 public:
  ReplicatedExchange(std::size_t flat_size, Backend& backend, Collective& collective)
      : backend_(backend),
        collective_(collective),
        weights_(backend.allocate(flat_size * sizeof(float))),
        message_(collective.allocate(flat_size * sizeof(float) + sizeof(StepSums))) {}

  std::string description() const override { return "each rank updates all weights"; }

  std::span<float> weights() const override { return weights_.floats(); }
  std::span<float> gradients() const override { return message_.floats().first(weights().size()); }
  StepSums* sums() const override { return reinterpret_cast<StepSums*>(&message_.floats()[weights().size()]); }
  std::vector<Range> owned() const override { return {{0, weights().size()}}; }

  void reduce() override {
    collective_.await(collective_.all_reduce(sum_in_place(message_.floats()), "all-reduce of the gradients"));
    backend_.sum_of_squares(gradients(), &sums()->gradient_squares);
  }

  void publish() override {}
  void await_weights() override {}

 private:
  Backend& backend_;
  Collective& collective_;
  Buffer weights_;
  Buffer message_;  ///< The gradients, and behind them the sums.
};

}  // namespace

std::unique_ptr<Exchange> make_replicated_exchange(std::size_t flat_size, Backend& backend, Collective& collective,
                                                   MemoryBudget& memory) {
  memory.reserve(2 * static_cast<double>(flat_size * sizeof(float)), "the model's weights and gradients");
  return std::make_unique<ReplicatedExchange>(flat_size, backend, collective);
}

}  // namespace lockstep
