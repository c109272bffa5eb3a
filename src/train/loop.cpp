#include "train/loop.hpp"

#include "core/clock.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr std::uint64_t kMostSamples = std::uint64_t{1} << 62;

std::uint64_t count_steps(const TrainOptions& options, const BatchPlan& plan) {
  const std::uint64_t epochs = options.steps ? *options.steps / plan.steps_per_epoch() : options.epochs;
  if (epochs > kMostSamples / plan.rows()) {
    refuse("{} is too large: a run takes at most 2^62 samples", options.steps ? "--steps" : "--epochs");
  }
  return options.steps.value_or(epochs * plan.steps_per_epoch());
}

}  // namespace

Loop::Loop(const Model& model, const Samples& samples, const Samples* eval_samples, const TrainOptions& options)
    : model_(model),
      progress_style_(options.progress),
      plan_(samples.data().rows(), options.batch_size, options.seed, options.shuffle),
      total_steps_(count_steps(options, plan_)),
      steps_between_evaluations_(eval_samples == nullptr ? 0
                                                         : options.eval_every_steps.value_or(plan_.steps_per_epoch())),
      stepper_(model, samples, plan_, options, total_steps_) {
  if (eval_samples != nullptr) evaluator_.emplace(model, *eval_samples);
}

Result Loop::run() {
  Job& job = model_.engine().job();
  job.barrier("the start of training");
  Progress progress(job, progress_style_, total_steps_, ceil_div(total_steps_, plan_.steps_per_epoch()));
  double step_start = now_seconds();
  for (std::uint64_t step = 0; step < total_steps_; ++step) {
    stepper_.launch(step);
    settle_before(step, progress, step_start);
    const double now = now_seconds();
    step_ms_.add(1000 * (now - std::exchange(step_start, now)));

    const std::uint64_t done = step + 1;
    if (steps_between_evaluations_ != 0 && done % steps_between_evaluations_ == 0 && done < total_steps_) {
      settle_before(done, progress, now);
      evaluate();
      step_start = now_seconds();
    }
  }
  settle_before(total_steps_, progress, now_seconds());
  evaluate();

  result_.ranks = job.size();
  result_.samples = plan_.samples_before(total_steps_);
  if (total_steps_ > 0) result_.train_loss = epoch_so_far_.loss_sum / static_cast<double>(epoch_so_far_.samples);
  result_.step_ms = step_ms_.median();
  result_.phase_ms = stepper_.timer().mean_times();
  return result_;
}

void Loop::settle_before(std::uint64_t step, Progress& progress, double now) {
  for (; result_.steps < step; ++result_.steps) {
    const StepRecord record = stepper_.settle(result_.steps);
    if (record.epoch != epoch_so_far_.epoch) epoch_so_far_ = {.epoch = record.epoch};
    epoch_so_far_.samples += record.samples;
    epoch_so_far_.loss_sum += record.loss_sum;
    progress.record(record, now);
  }
}

void Loop::evaluate() {
  result_.weights_hash = model_.verify_weights();
  if (!evaluator_) return;
  result_.eval = evaluator_->run();
  model_.engine().job().note(fmt::format("evaluation at step {}: {}", result_.steps, describe(*result_.eval)));
}

}  // namespace lockstep
