#include "train/stepper.hpp"

#include <cstring>
#include <utility>

#include "optim/schedule.hpp"

namespace lockstep {

Stepper::Stepper(const Model& model, const Samples& samples, const BatchPlan& plan, const TrainOptions& options,
                 std::uint64_t total_steps, std::size_t micro_batch_size, Interruption& interruption)
    : model_(model),
      plan_(plan),
      options_(options.optimizer),
      total_steps_(total_steps),
      timer_(model.engine().activity()),
      slicer_(make_slicer(model, plan, options)),
      pass_(model, samples, plan, options, micro_batch_size, *slicer_, timer_, interruption),
      optimizer_(options.optimizer, model.network().runs(options.optimizer.decay == Decay::matrices),
                 model.exchange().owned(), model.engine().backend(), model.engine().backend_memory(),
                 model.network().sparse_floats()),
      scaling_(model.engine().backend().allocate(sizeof(GradientScaling))),
      early_scaling_(model.engine().backend().allocate(sizeof(GradientScaling))) {
  for (Outcome& outcome : outcomes_) {
    outcome.scaling = model.engine().backend().allocate_readback(sizeof(GradientScaling));
    if (const std::size_t bytes = model.exchange().times().size_bytes(); bytes > 0)
      outcome.times = model.engine().backend().allocate_readback(bytes);
  }
}

void Stepper::start_after(std::uint64_t steps, std::optional<std::uint64_t> updates) {
  launched_ = steps;
  applied_ = std::max(steps - std::min(steps, model_.exchange().delay()), std::min(updates.value_or(0), steps));
}

std::uint64_t Stepper::steps_due() const {
  return model_.engine().backend().streams() == nullptr ? applied_ : applied_ - std::min<std::uint64_t>(applied_, 1);
}

std::vector<NamedState> Stepper::state(std::uint64_t steps) const {
  std::vector<NamedState> parts = optimizer_.state();
  std::ranges::move(model_.exchange().state(steps), std::back_inserter(parts));
  return parts;
}

void Stepper::launch(std::uint64_t step, const std::function<Votes()>& vote) {
  Exchange& exchange = model_.exchange();
  model_.engine().activity().begin_step(step, plan_.samples_before(step));
  exchange.turn_to(step);
  if (!std::exchange(has_launched_, true) && model_.engine().backend().streams() != nullptr) pass_.warm_up(step);

  timer_.begin_step();
  const BatchPass::Outcome pass = pass_.run(step);
  outcome_of(step).dropped = pass.dropped;
  timer_.enter(StepPhase::reduce);
  Votes votes = vote();
  votes.abandon = pass.is_abandoned ? 1 : 0;
  offer(votes);
  exchange.send();
  launched_ = step + 1;
  while (applied_ + exchange.delay() < launched_) apply(applied_++);
  timer_.end_step();
}

void Stepper::apply_the_rest() {
  while (has_updates_left()) apply(applied_++);
}

// Writes this rank's votes and time into the step's sums. Each rank leaves zeros in the others' places among the times,
// so summing them gives every rank all the times.
void Stepper::offer(Votes votes) {
  const Exchange& exchange = model_.exchange();
  const std::span target(reinterpret_cast<std::byte*>(&exchange.sums()->votes),
                         sizeof votes + exchange.times().size_bytes());
  model_.engine().backend().upload(target, [&](std::span<std::byte> bytes) {
    std::memcpy(bytes.data(), &votes, sizeof votes);
    if (bytes.size() == sizeof votes) return;
    const float seconds = slicer_->seconds();
    std::ranges::fill(bytes.subspan(sizeof votes), std::byte{});
    std::memcpy(&bytes[sizeof votes + model_.engine().job().rank() * sizeof seconds], &seconds, sizeof seconds);
  });
}

void Stepper::decide(std::uint64_t step, const Buffer& scaling) {
  Exchange& exchange = model_.exchange();
  exchange.turn_to(step);
  exchange.reduce();
  const std::size_t samples = plan_.batch(step).places.size() - outcome_of(step).dropped;
  const ScalingRule rule{static_cast<float>(samples * model_.losses_a_sample()),
                         static_cast<float>(options_.clip_norm.value_or(0))};
  model_.engine().backend().run(op::ComputeScaling{exchange.sums(), rule, scaling.as<GradientScaling>().data()});
}

void Stepper::apply(std::uint64_t step) {
  Exchange& exchange = model_.exchange();
  decide(step, scaling_);
  timer_.enter(StepPhase::update);
  const GradientScaling* const scaling = scaling_.as<GradientScaling>().data();
  optimizer_.update(step, learning_rate_at(options_, step, total_steps_), scaling, exchange.weights(),
                    exchange.gradients(), exchange.sparse_gradients());
  const std::size_t measured = plan_.measured_samples(plan_.batch(step));
  optimizer_.update_statistics(measured - std::min(measured, outcome_of(step).dropped), scaling, exchange.weights(),
                               exchange.gradients());
  exchange.publish();
  read_back(step, scaling_);
}

void Stepper::read_back(std::uint64_t step, const Buffer& scaling) {
  Backend& backend = model_.engine().backend();
  Outcome& outcome = outcome_of(step);
  backend.download(outcome.scaling.as<std::byte>(), scaling.as<std::byte>());
  if (!outcome.times.floats().empty())
    backend.download(outcome.times.as<std::byte>(), std::as_bytes(model_.exchange().times()));
  outcome.fence = backend.fence();
}

std::optional<StepRecord> Stepper::wait_for(std::uint64_t step) {
  if (step >= applied_) {
    decide(step, early_scaling_);
    read_back(step, early_scaling_);
  }
  const Outcome& outcome = outcome_of(step);
  model_.engine().wait(outcome.fence);
  const GradientScaling& scaling = outcome.scaling.as<GradientScaling>().front();
  if (scaling.skips_update) {
    was_abandoned_ = scaling.votes.abandon > 0;
    model_.engine().activity().begin_step(step, plan_.samples_before(step));
    return {};
  }
  slicer_->take_times(step, outcome.times.floats());
  const Batch batch = plan_.batch(step);
  return StepRecord{step + 1,
                    batch.epoch,
                    batch.places.end == plan_.rows(),
                    batch.places.size() - outcome.dropped,
                    scaling.loss_sum,
                    scaling.gradient_norm,
                    learning_rate_at(options_, step, total_steps_),
                    scaling.votes};
}

std::optional<NonFinite> Stepper::diagnose(std::uint64_t step) {
  return was_abandoned_ ? std::nullopt : std::optional(trace_non_finite(model_, pass_, step));
}

}  // namespace lockstep
