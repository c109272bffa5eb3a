#include "train/stepper.hpp"

#include <cstring>
#include <utility>

#include "optim/schedule.hpp"
#include "train/non_finite.hpp"

namespace lockstep {

Stepper::Stepper(const Model& model, const Samples& samples, const BatchPlan& plan, const TrainOptions& options,
                 std::uint64_t total_steps, std::size_t micro_batch_size)
    : model_(model),
      plan_(plan),
      options_(options.optimizer),
      total_steps_(total_steps),
      timer_(model.engine().activity()),
      pass_(model, samples, plan, options, micro_batch_size, timer_),
      optimizer_(options.optimizer, model.network().runs(options.optimizer.decay == Decay::matrices),
                 model.exchange().owned(), model.engine().backend(), model.engine().backend_memory(),
                 model.network().sparse_floats()),
      gate_(model.engine().backend().allocate(sizeof(Gate))),
      gates_on_host_(model.engine().backend().allocate_readback(kMostInFlight * sizeof(Gate))) {}

void Stepper::launch(std::uint64_t step, Votes votes) {
  const Engine& engine = model_.engine();
  Backend& backend = engine.backend();
  Exchange& exchange = model_.exchange();
  Gate* const gate = gate_.as<Gate>().data();
  engine.activity().begin_step(step, plan_.samples_before(step));

  if (!std::exchange(has_launched_, true) && backend.streams() != nullptr) pass_.rehearse(step);
  timer_.begin_step();
  pass_.run(step);

  timer_.enter(StepPhase::reduce);
  backend.upload(std::as_writable_bytes(std::span(&exchange.sums()->votes, 1)),
                 [&](std::span<std::byte> bytes) { std::memcpy(bytes.data(), &votes, sizeof votes); });
  exchange.reduce();
  const GateRule rule{static_cast<float>(plan_.batch(step).places.size() * model_.losses_a_sample()),
                      static_cast<float>(options_.clip_norm.value_or(0))};
  backend.run(op::Decide{exchange.sums(), rule, gate});

  timer_.enter(StepPhase::update);
  const std::size_t slot = step % kMostInFlight;
  learning_rates_[slot] = learning_rate_at(options_, step, total_steps_);
  optimizer_.update(step, learning_rates_[slot], gate, exchange.weights(), exchange.gradients(),
                    exchange.sparse_gradients());
  optimizer_.update_statistics(plan_.measured_samples(plan_.batch(step)), gate, exchange.weights(),
                               exchange.gradients());
  exchange.publish();

  backend.download(std::as_writable_bytes(gates_on_host_.as<Gate>().subspan(slot, 1)), gate_.as<std::byte>());
  fences_[slot] = backend.fence();
  timer_.end_step();
}

StepRecord Stepper::settle(std::uint64_t step) {
  const std::size_t slot = step % kMostInFlight;
  model_.engine().wait(fences_[slot]);
  const Gate& gate = gates_on_host_.as<Gate>()[slot];
  if (gate.poisoned) {
    model_.engine().activity().begin_step(step, plan_.samples_before(step));
    fail_non_finite(model_, pass_, step);
  }
  const Batch batch = plan_.batch(step);
  return {step + 1,
          batch.epoch,
          batch.places.end == plan_.rows(),
          batch.places.size(),
          gate.loss_sum,
          gate.gradient_norm,
          learning_rates_[slot],
          gate.votes};
}

}  // namespace lockstep
