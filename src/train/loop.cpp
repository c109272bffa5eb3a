#include "train/loop.hpp"

#include <utility>

#include "cluster/gather.hpp"
#include "cluster/runtime.hpp"
#include "core/clock.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "report/evaluation_text.hpp"
#include "train/announcement.hpp"
#include "train/memory_report.hpp"
#include "watch/result_line.hpp"

namespace lockstep {

Loop::Loop(Model& model, const Samples& samples, const Samples* eval_samples, const TrainOptions& options,
           const RunPlan& plan)
    : model_(model),
      job_(model.engine().job()),
      options_(options),
      run_plan_(plan),
      plan_(plan.batches),
      total_steps_(plan.total_steps),
      interruption_(job_.runtime(), /*defers_errors=*/!options.out.empty()),
      stepper_(model, samples, plan_, step_options_for(options, plan), interruption_),
      early_stopping_(model, options.patience) {
  if (eval_samples != nullptr) evaluator_.emplace(model, *eval_samples, plan.memory.keeps_data_on_gpu);
}

std::vector<NamedState> Loop::state(std::uint64_t steps) {
  std::vector<NamedState> states = stepper_.state(steps);
  if (std::optional<NamedState> best = early_stopping_.state()) states.push_back(std::move(*best));
  return states;
}

template <class Work>
void Loop::save(const Work& work) {
  interruption_.defer_errors(work);
  model_.serve();
}

Result Loop::run(RunWriter& writer, const std::optional<RunPosition>& resumed) {
  writer_ = &writer;
  if (resumed) resume(*resumed);
  writer.open(position_.steps);
  for (const auto& [steps, loss] : writer.earlier_evaluations()) eval_losses_.add(steps, loss);
  report_lost_steps();
  announce_training(job_, options_, run_plan_, writer);
  progress_.emplace(job_, options_.progress, position_.steps, total_steps_,
                    plan_.batch(std::max<std::uint64_t>(total_steps_, 1) - 1).epoch + 1);
  take_steps();
  progress_.reset();
  const bool has_all_steps = position_.steps == total_steps_ || position_.stopped_early;
  if (!has_all_steps) stop();
  result_.stopped = !has_all_steps || !finish();
  save([&] { writer.write_checkpoint(); });
  writer.complete_checkpoint(/*waits=*/true);
  save([&] { writer.finish_writing(position_); });
  const bool has_failed = !ranks_where(job_, interruption_.has_error(), "saving the run").empty();
  if (has_failed) {
    writer.say_what_is_saved();
    job_.barrier("saving the run");
    interruption_.rethrow();
    job_.barrier("the report of another rank's error");  // The watchdog ends it.
  }
  fill_in_result();
  writer.close(result_, is_paused_);
  if (is_paused_ && job_.rank() == 0) publish_pause();
  return result_;
}

void Loop::resume(const RunPosition& position) {
  position_ = position;
  result_.resumed_from_step = position.steps;
  stepper_.slicer().start_from(position.speeds);
  stepper_.start_after(position.steps, position.updates);
}

void Loop::report_lost_steps() const {
  if (const std::optional<std::uint64_t> before = steps_in_last_attempt())
    job_.note("the restart lost " + format_count(*before - std::min(*before, position_.steps), "step"));
}

void Loop::take_steps() {
  if (position_.evaluation_is_due && position_.steps < total_steps_ && !evaluate()) return;
  const std::function<Votes()> own_vote = [this] { return vote(); };
  double step_start = now_seconds();
  for (std::uint64_t step = position_.steps; step < total_steps_ && !position_.stopped_early; ++step) {
    stepper_.launch(step, own_vote);
    // The limit is set after the first step, so that every launch makes progress, however short its limit.
    if (options_.time_limit_seconds > 0)
      interruption_.set_time_limit(job_.runtime().launch_seconds() + options_.time_limit_seconds);
    finish_steps_before(stepper_.steps_due(), now_seconds());
    writer_->complete_checkpoint(/*waits=*/false);
    const double now = now_seconds();

    const std::uint64_t done = step + 1;
    const bool evaluates = evaluates_after(done);
    const bool pauses =
        evaluates || save_is_agreed_ || writer_->is_step_to_save(done) || stop_is_agreed_ || done == total_steps_;
    if (pauses) finish_steps_before(done, now);
    if (met_unsound_step_) return leave_unsound_step();
    step_ms_.add(1000 * (now - step_start));
    step_seconds_ += now - std::exchange(step_start, now);
    if (!pauses) continue;

    position_.evaluation_is_due = evaluates;
    stepper_.slicer().update(position_.speeds);
    if (stop_is_agreed_ || done == total_steps_ || (evaluates && !evaluate()) || position_.stopped_early) return;
    if (std::exchange(save_is_agreed_, false) || writer_->is_step_to_save(done)) {
      is_paused_ = !ranks_where(job_, Traps::got_pause_request(), "asking whether to pause").empty();
      if (is_paused_) return;
      copy_checkpoint();
      save([&] { writer_->write_checkpoint(); });
    }
    step_start = now_seconds();
  }
}

bool Loop::evaluates_after(std::uint64_t steps) const {
  if (!evaluator_) return false;
  const std::optional<std::uint64_t>& every = options_.eval_every_steps;
  return every ? *every != 0 && steps % *every == 0 : plan_.ends_epoch(steps - 1);
}

void Loop::copy_checkpoint() {
  if (job_.rank() == 0) publish_step_time(position_.steps, step_seconds_);
  writer_->copy_checkpoint(position_);
}

Votes Loop::vote() const {
  const Runtime& runtime = job_.runtime();
  const double now = now_seconds();
  const bool out_of_time =
      options_.time_limit_seconds > 0 && now - runtime.launch_seconds() >= options_.time_limit_seconds;
  return {out_of_time || runtime.stop_is_requested() ? 1.0F : 0.0F, writer_->is_time_to_save(now) ? 1.0F : 0.0F};
}

void Loop::finish_steps_before(std::uint64_t step, double now) {
  while (position_.steps < step && !met_unsound_step_) {
    const std::optional<StepRecord> record = stepper_.wait_for(position_.steps);
    met_unsound_step_ = !record;
    if (!record) return;
    if (record->epoch != position_.epoch) {
      position_.epoch = record->epoch;
      position_.epoch_samples = 0;
      position_.epoch_loss_sum = 0;
    }
    position_.steps = record->steps_done;
    position_.samples += record->samples;
    position_.tokens += record->tokens;
    position_.epoch_samples += record->samples;
    position_.epoch_loss_sum += record->loss_sum;
    stop_is_agreed_ = stop_is_agreed_ || record->votes.stop > 0;
    save_is_agreed_ = save_is_agreed_ || record->votes.save > 0;
    progress_->record(*record, now);
    interruption_.defer_errors([&] {
      writer_->add(*record, now);
      if (!options_.on_step || interruption_.has_error()) return;
      job_.phase("the program's on_step");
      options_.on_step({record->steps_done, record->epoch + 1, record->samples,
                        record->loss_sum / static_cast<double>(record->samples), record->gradient_norm,
                        record->learning_rate});
    });
  }
}

// The checkpoint is copied first, since under --staleness the diagnosis takes the weights back.
void Loop::leave_unsound_step() {
  if (stepper_.has_updates_left()) {
    stepper_.apply_the_rest();
    position_.updates = position_.steps;
  }
  if (position_.steps > 0) copy_checkpoint();
  const std::optional<NonFinite> fault = stepper_.diagnose(position_.steps);
  if (fault && !fault->is_in_the_data) throw fault->error;
  if (fault) interruption_.defer_errors([&] { throw fault->error; });
}

// False if it was interrupted.
bool Loop::evaluate() {
  if (evaluated_at_steps_ == position_.steps) return true;
  result_.weights_hash = model_.verify_weights();
  if (!evaluator_) return true;
  const std::optional<Evaluation> evaluation = evaluator_->run(&interruption_);
  if (!evaluation) return false;
  evaluated_at_steps_ = position_.steps;
  result_.eval = evaluation;
  job_.note(fmt::format("evaluation at step {}: {}", position_.steps, describe(*evaluation)));
  writer_->add(position_.steps, *evaluation);
  eval_losses_.add(position_.steps, evaluation->loss);
  warn_if_overfitting();
  if (std::exchange(position_.evaluation_is_due, false)) early_stopping_.judge(evaluation->loss, position_);
  return true;
}

void Loop::warn_if_overfitting() {
  const std::optional<std::uint64_t> since = options_.patience ? std::nullopt : eval_losses_.rising_since();
  if (!since || std::exchange(has_warned_of_overfitting_, true)) return;
  job_.note(fmt::format(
      "warning: the evaluation loss has been rising since step {}; --patience 3 would stop, and keep the best weights",
      *since));
}

void Loop::stop() {
  result_.weights_hash = model_.verify_weights();
  if (position_.steps > 0) copy_checkpoint();
}

// The checkpoint is copied before the delayed updates, so that a longer run resumes from it as an unbroken one would.
// It is written after the model, which matters more if the disk is short. False if an evaluation was interrupted.
bool Loop::finish() {
  model_.verify_weights();
  copy_checkpoint();
  if (stepper_.has_updates_left()) {
    if (options_.patience && position_.evaluation_is_due) {  // These weights may be the best.
      save([&] { writer_->write_checkpoint(); });
      if (!evaluate()) return false;
    }
    stepper_.apply_the_rest();
    model_.verify_weights();
    evaluated_at_steps_.reset();
  }
  save([&] { writer_->save_model(position_.steps); });
  save([&] { writer_->write_checkpoint(); });
  writer_->complete_checkpoint(/*waits=*/model_.is_fully_sharded());  // The evaluation may take long.
  if (!evaluate() || !finish_with_best()) return false;
  if (result_.eval) note_breakdown(job_, *result_.eval);
  if (!position_.stopped_early && eval_losses_.is_falling_fast()) {
    job_.note(fmt::format("warning: the evaluation loss was still falling fast; raise {}",
                          options_.steps ? "--steps" : "--epochs"));
  }
  return true;
}

bool Loop::finish_with_best() {
  if (!options_.patience || !result_.eval || !evaluator_) return true;
  std::uint64_t best_steps = position_.steps;
  if (position_.best && early_stopping_.restore_best(result_.eval->loss, position_)) {
    best_steps = position_.best->steps;
    result_.weights_hash = model_.verify_weights();
    save([&] { writer_->save_model(position_.steps); });
    result_.eval = evaluator_->run(&interruption_);
    if (!result_.eval) return false;
  }
  if (position_.stopped_early) {
    job_.note(
        fmt::format("stopping early, after {} without a lower loss", format_count(*options_.patience, "evaluation")));
  }
  job_.note(fmt::format("keeping the weights of step {}: {}", best_steps, describe(*result_.eval)));
  result_.extra_fields = {{"best_step", std::to_string(best_steps)},
                          {"stopped_early", position_.stopped_early ? "true" : "false"}};
  return true;
}

void Loop::fill_in_result() {
  if (result_.stopped && !is_paused_)
    job_.note(fmt::format("stopping at step {}, on a signal or at --time-limit", position_.steps));
  result_.ranks = job_.size();
  result_.steps = position_.steps;
  result_.samples = position_.samples;
  if (model_.description().is_language_model()) result_.tokens = position_.tokens;
  if (position_.steps > 0) result_.train_loss = position_.epoch_loss_sum / static_cast<double>(position_.epoch_samples);
  result_.step_ms = step_ms_.median();
  result_.phase_ms = stepper_.timer().mean_times();
  stepper_.slicer().report(result_);
  result_.memory = memory_use(model_.engine(), run_plan_.memory);
  const bool could_balance = !options_.balance && options_.backup_ranks == 0 && !plan_.is_sharded();
  result_.straggler = job_.runtime().straggler(could_balance ? "; if it is always slower, try --balance" : "");
}

}  // namespace lockstep
