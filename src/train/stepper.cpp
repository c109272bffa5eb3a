#include "train/stepper.hpp"

#include <utility>

#include "optim/schedule.hpp"

namespace lockstep {

StepOptions step_options_for(const TrainOptions& options, const RunPlan& plan) {
  return {options.optimizer,
          plan.schedule_length(options),
          {options.seed, parse_augmentation(options.augment), options.batch_size, plan.memory.choices()},
          {options.balance, options.backup_ranks}};
}

Stepper::Stepper(const Model& model, const Samples& samples, const BatchPlan& plan, const StepOptions& options,
                 Interruption& interruption)
    : model_(model),
      plan_(plan),
      options_(options.optimizer),
      length_(options.length),
      timer_(model.engine().activity()),
      slicer_(make_slicer(model, plan, options.slicer)),
      pass_(model, samples, plan, options.pass, *slicer_, timer_, interruption),
      optimizer_(options.optimizer, model.network().runs(options.optimizer.decay == Decay::matrices),
                 model.exchange().owned(), model.engine().backend(), model.exchange().sparse_weights()),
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
  applied_ = std::max(steps - std::min(steps, model_.exchange().options().delay), std::min(updates.value_or(0), steps));
  // A checkpoint has the summed gradients of the steps in flight, but not the numbers of losses that divide them.
  for (std::uint64_t step = applied_; step < launched_; ++step) {
    model_.exchange().select_step(step);
    std::uint64_t losses = pass_.own_losses(step);
    model_.engine().job().all_reduce(std::span(&losses, 1), "counting the losses in flight");
    upload_step_sums(losses, 0, {});
  }
}

std::uint64_t Stepper::steps_due() const {
  return model_.engine().backend().streams() == nullptr ? applied_ : applied_ - std::min<std::uint64_t>(applied_, 1);
}

std::vector<NamedState> Stepper::state(std::uint64_t steps) const {
  std::vector<NamedState> states = optimizer_.state();
  std::ranges::move(model_.exchange().state(steps), std::back_inserter(states));
  return states;
}

void Stepper::launch(std::uint64_t step, const std::function<Votes()>& vote) {
  Exchange& exchange = model_.exchange();
  model_.engine().activity().begin_step(step, plan_.samples_before(step));
  exchange.select_step(step);
  if (!std::exchange(has_launched_, true) && model_.engine().backend().streams() != nullptr) pass_.warm_up(step);

  timer_.begin_step();
  const BatchPass::Outcome pass = pass_.run(step);
  outcome_of(step).dropped = pass.dropped;
  timer_.enter(StepPhase::reduce);
  Votes votes = vote();
  votes.abandon = pass.is_abandoned ? 1 : 0;
  upload_step_sums(pass.loss_weight, pass.tokens, votes);
  exchange.send();
  launched_ = step + 1;
  while (applied_ + exchange.options().delay < launched_) apply(applied_++);
  timer_.end_step();
}

void Stepper::apply_the_rest() {
  while (has_updates_left()) apply(applied_++);
}

// Writes the host's part of the step's sums. Each rank leaves zeros in the others' places among the times, so summing
// them gives every rank all the times.
void Stepper::upload_step_sums(std::size_t loss_weight, std::size_t tokens, Votes votes) {
  const Exchange& exchange = model_.exchange();
  const std::array own{static_cast<float>(loss_weight), static_cast<float>(tokens), votes.stop, votes.save,
                       votes.abandon};
  static_assert(offsetof(StepSums, loss_weight) + sizeof own == sizeof(StepSums));
  const auto write = [&](std::span<std::byte> bytes) {
    const std::span values(reinterpret_cast<float*>(bytes.data()), bytes.size() / sizeof(float));
    std::fill(std::ranges::copy(own, values.begin()).out, values.end(), 0.0F);
    if (values.size() > own.size()) values[own.size() + model_.engine().job().rank()] = slicer_->seconds();
  };
  model_.engine().backend().upload(
      {reinterpret_cast<std::byte*>(&exchange.sums()->loss_weight), sizeof own + exchange.times().size_bytes()},
      std::cref(write));
}

void Stepper::reduce_and_scale(std::uint64_t step, const Buffer& scaling) {
  Exchange& exchange = model_.exchange();
  exchange.select_step(step);
  exchange.reduce();
  const auto clip_norm = static_cast<float>(options_.clip_norm.value_or(0));
  model_.engine().backend().run(op::ComputeScaling{exchange.sums(), clip_norm, scaling.as<GradientScaling>().data()});
}

void Stepper::apply(std::uint64_t step) {
  Exchange& exchange = model_.exchange();
  reduce_and_scale(step, scaling_);
  timer_.enter(StepPhase::update);
  const GradientScaling* const scaling = scaling_.as<GradientScaling>().data();
  optimizer_.update(step, learning_rate_at(options_, step, length_), scaling, exchange.owned(),
                    exchange.sparse_gradients());
  const std::size_t measured = plan_.measured_samples(plan_.batch(step));
  optimizer_.update_statistics(measured - std::min(measured, outcome_of(step).dropped), scaling, exchange.owned());
  exchange.placement().publish();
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
    reduce_and_scale(step, early_scaling_);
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
  const std::size_t samples = batch.places.size() - outcome.dropped;
  return StepRecord{step + 1,
                    batch.epoch,
                    plan_.ends_epoch(step),
                    samples,
                    scaling.loss_sum * (static_cast<double>(samples) / scaling.loss_weight),
                    scaling.gradient_norm,
                    learning_rate_at(options_, step, length_),
                    scaling.votes,
                    static_cast<std::uint64_t>(scaling.tokens)};
}

std::optional<NonFinite> Stepper::diagnose(std::uint64_t step) {
  return was_abandoned_ ? std::nullopt : std::optional(trace_non_finite(model_, pass_, step));
}

}  // namespace lockstep
