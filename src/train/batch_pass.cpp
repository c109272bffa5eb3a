#include "train/batch_pass.hpp"

#include <algorithm>

#include "backend/streams.hpp"
#include "core/error.hpp"
#include "data/classes.hpp"

namespace lockstep {
namespace {

std::vector<float> balanced_class_weights(const Model& model, const Samples& samples) {
  const Task& task = model.description().task;
  if (task.loss != Loss::ce && task.classes.empty()) {
    refuse(
        "--class-weight needs one class for each row, and the labels of {} are values or several to a row; leave it "
        "out",
        samples.data().schema().name);
  }
  return balanced_weights(samples.class_counts(task));
}

/// Passes on `need_weights` but not `have_gradients`, so that the exchange sends no gradients that a later micro-batch
/// may still add to.
class WeightsListener final : public PassListener {
 public:
  explicit WeightsListener(PassListener& listener) : listener_(listener) {}
  void need_weights(std::size_t end) override { listener_.need_weights(end); }

 private:
  PassListener& listener_;
};

}  // namespace

BatchPass::BatchPass(const Model& model, const Samples& samples, const BatchPlan& plan, const TrainOptions& options,
                     std::size_t micro_batch_size, Slicer& slicer, StepTimer& timer, Interruption& interruption)
    : model_(model),
      samples_(samples),
      plan_(plan),
      seed_(options.seed),
      smoothing_(static_cast<float>(options.label_smoothing)),
      augmentation_(parse_augmentation(options.augment)),
      groups_at_once_(micro_batch_size >= options.batch_size
                          ? options.batch_size.value()
                          : std::max<std::size_t>(micro_batch_size / model.network().groups().size, 1)),
      slicer_(slicer),
      timer_(timer),
      interruption_(interruption),
      team_(static_cast<int>(model.engine().lanes().size())) {
  if (options.class_weight == ClassWeight::balanced) class_weights_ = balanced_class_weights(model, samples);
  const std::size_t in_share =
      plan.most_rows_in(model.exchange().pieces() > 0 ? 1 : slicer.most_parts(), slicer.cut(0).parts());
  const std::size_t at_once = model.network().groups().most_samples_in(groups_at_once_, in_share);
  MemoryBudget& memory = model.engine().backend_memory();
  for (Backend* const backend : model.engine().lanes()) {
    lanes_.emplace_back(new Lane{*backend, Feeder(samples, {0, samples.data().rows()}, *backend, at_once, memory),
                                 Workspace(model.network(), *backend, at_once, Use::training, memory),
                                 std::vector<RowId>(in_share), backend->allocate(in_share * sizeof(float)),
                                 backend->allocate(at_once * sizeof(float))});
  }
}

void BatchPass::share_out(std::uint64_t step) {
  model_.exchange().share_out(slicer_.cut(step), model_.engine().job().rank(), shares_);
}

// Gradients can leave early only where all ranks know which micro-batch is their last.
BatchPass::Outcome BatchPass::run(std::uint64_t step) {
  share_out(step);
  left_out_[step % 2] = 0;
  slicer_.begin_pass(step);
  WeightsListener only_of_weights(model_.exchange());
  Audience audience = slicer_.may_stop() ? Audience{only_of_weights, nullptr, &slicer_} : Audience{model_.exchange()};
  // Under --staleness the ranks would learn of it too late to keep the state that an unbroken run has.
  if (model_.exchange().delay() == 0) audience.cancellation = &interruption_.cancellation();
  samples_.data().forget_old_prefetches();
  const bool is_whole = interruption_.attempt([&] {
    team_.run_members({shares_.size(), model_.network().flat_size()}, [&](Range part, std::size_t member) {
      for (const Share& share : slice(std::span(shares_), part)) run_share(step, share, *lanes_[member], audience);
    });
  });
  if (!is_whole) model_.exchange().await_weights();
  return {slicer_.end_pass(left_out_[step % 2]), !is_whole};
}

// The first pass runs the back end's trials, the second goes kernel by kernel, and the last two are CUDA graphs. The
// second and the fourth compute the same step, so graphs are dropped if their gradients' lengths differ.
void BatchPass::rehearse(std::uint64_t step) {
  const Engine& engine = model_.engine();
  const Buffer total = engine.backend().allocate(sizeof(float));
  model_.exchange().await_weights();
  std::vector<float> squares;
  for (const std::uint64_t turn : {step + 1, step, step + 1, step}) {
    run_alone(turn, nullptr);
    engine.backend().run(op::SumOfSquares{model_.exchange().gradients(), total.floats().data()});
    squares.push_back(engine.read(total.floats()).front());
  }
  if (!std::isfinite(squares[1]) || std::abs(squares[3] - squares[1]) <= 1e-4F * squares[1]) return;
  engine.backend().streams()->drop_graphs(
      fmt::format("a replayed pass gave a gradient of length {:.6g}, and not {:.6g}", std::sqrt(squares[3]),
                  std::sqrt(squares[1])));
}

void BatchPass::replay(std::uint64_t step, PassObserver& observer) { run_alone(step, &observer); }

void BatchPass::run_alone(std::uint64_t step, PassObserver* observer) {
  PassListener nobody;
  share_out(step);
  for (Share share : shares_) {
    share.gradients = model_.exchange().gradients().data();
    run_share(step, share, *lanes_.front(), {nobody, observer});
  }
}

// The first lane is on the job's thread.
void BatchPass::enter(StepPhase phase, const Lane& lane) {
  if (&lane == lanes_.front().get()) timer_.enter(phase);
}

Shards::Draw BatchPass::draw_rows(std::uint64_t step, const Share& share, std::vector<RowId>& rows) const {
  const Batch batch = plan_.batch(step);
  const Shards::Draw own = plan_.part(batch, share.parts, share.of);
  rows.resize(own.places.size());
  plan_.row_ids(batch.epoch, own.places, rows);
  return own;
}

void BatchPass::run_share(std::uint64_t step, const Share& share, Lane& lane, Audience audience) {
  enter(StepPhase::batch, lane);
  if (samples_.data().schema().is_streamed) {
    for (const std::uint64_t coming : {step, step + 1}) {
      draw_rows(coming, share, lane.rows);
      samples_.data().prefetch(lane.rows);
    }
  }
  const Shards::Draw own = draw_rows(step, share, lane.rows);
  lane.rows.resize(lane.rows.size() - left_out_[step % 2]);
  const NormGroups groups = model_.network().groups();
  const std::size_t count = groups.count(lane.rows.size());
  WeightsListener before_the_last(audience.listener);
  // A share without rows still has a micro-batch, which writes its zeros.
  for (std::size_t first = 0; first < std::max<std::size_t>(count, 1); first += groups_at_once_) {
    const Range rows = groups.samples_in({first, first + groups_at_once_}, lane.rows.size());
    if (first > 0 && audience.slicer != nullptr && !audience.slicer->goes_on()) {
      left_out_[step % 2] = lane.rows.size() - rows.begin;
      lane.rows.resize(rows.begin);
      break;
    }
    Pass pass{lane.backend,
              model_.exchange().weights().data(),
              share.gradients,
              seed_,
              step,
              own.before + rows.begin,
              first == 0 ? Write::replace : Write::add,
              model_.exchange().sparse_gradients()};
    pass.cancellation = audience.cancellation;
    if (first > 0) enter(StepPhase::batch, lane);
    run_micro_batch(pass, rows, lane,
                    {rows.end == lane.rows.size() ? audience.listener : before_the_last, audience.observer});
  }
  lane.backend.run(op::Sum{lane.row_losses.floats().first(lane.rows.size()), share.loss});
}

void BatchPass::run_micro_batch(Pass pass, Range rows, Lane& lane, Audience audience) {
  const std::span<const RowId> ids = slice(std::span(lane.rows), rows);
  const std::size_t shift =
      model_.description().takes_text() ? plan_.text_shift(plan_.batch(pass.step).epoch, model_.losses_a_sample()) : 0;
  const LoadedRows loaded = lane.feeder.load(
      ids, {augmentation_, random_key(seed_, RandomUse::augment).fork(pass.step), pass.first_row, shift});
  pass.sparse_input = loaded.sparse_inputs;
  pass.embedded = loaded.embedded;
  pass.tokens = {loaded.tokens, loaded.targets.classes, smoothing_};

  enter(StepPhase::forward, lane);
  if (audience.observer != nullptr) audience.observer->before_forward(ids);
  const ConstMatrix outputs = lane.workspace.forward(pass, loaded.inputs, audience.listener, audience.observer);
  const std::span<float> losses = slice(lane.row_losses.floats(), rows);
  model_.compute_loss(lane.backend, {model_.description().task.loss, outputs, loaded.targets, losses.data(),
                                     lane.workspace.output_gradient(), smoothing_});
  if (!class_weights_.empty()) weigh_by_class(rows, lane);
  if (audience.observer != nullptr) audience.observer->after_loss(losses);

  enter(StepPhase::backward, lane);
  lane.workspace.backward(pass, audience.listener, audience.observer);
}

void BatchPass::weigh_by_class(Range rows, Lane& lane) const {
  const std::span<float> weights = lane.row_weights.floats().first(rows.size());
  const std::span<const RowId> ids = slice(std::span(lane.rows), rows);
  lane.backend.upload(std::as_writable_bytes(weights), [&](std::span<std::byte> bytes) {
    std::ranges::transform(ids, reinterpret_cast<float*>(bytes.data()),
                           [&](RowId row) { return class_weights_[class_of(samples_.targets_of(row).front())]; });
  });
  lane.backend.run(op::ScaleRows{weights.data(), {slice(lane.row_losses.floats(), rows).data(), rows.size(), 1}});
  lane.backend.run(op::ScaleRows{weights.data(), lane.workspace.output_gradient()});
}

}  // namespace lockstep
