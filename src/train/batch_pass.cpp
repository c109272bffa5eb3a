#include "train/batch_pass.hpp"

#include <algorithm>

#include "backend/streams.hpp"
#include "core/error.hpp"

namespace lockstep {
namespace {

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

BatchPass::BatchPass(const Model& model, const Samples& samples, const BatchPlan& plan, const PassOptions& options,
                     Slicer& slicer, StepTimer& timer, Interruption& interruption)
    : model_(model),
      samples_(samples),
      plan_(plan),
      seed_(options.seed),
      augmentation_(options.augmentation),
      groups_at_once_(options.memory.micro_batch_size >= options.batch_size
                          ? options.batch_size
                          : std::max<std::size_t>(options.memory.micro_batch_size / model.network().groups().size, 1)),
      weight_count_(model.network().parameter_count()),
      slicer_(slicer),
      timer_(timer),
      interruption_(interruption),
      team_(static_cast<int>(model.engine().workers().size())) {
  const Network& network = model.network();
  const std::size_t in_shard =
      plan.max_rows_in(model.exchange().pieces() > 0 ? 1 : slicer.max_chunks(), slicer.partition(0).chunks());
  const std::size_t at_once = network.groups().max_samples_in(groups_at_once_, in_shard);
  Instructions instructions = training_instructions(network);
  if (options.memory.checkpoints_activations) instructions = with_activation_checkpointing(network, instructions);
  MemoryBudget& memory = model.engine().backend_memory();
  for (Backend* const backend : model.engine().workers()) {
    workers_.emplace_back(
        new Worker{*backend, Feeder(network, samples, {0, samples.data().rows()}, *backend, at_once, memory),
                   Workspace(network, instructions, *backend, at_once, memory), std::vector<RowId>(in_shard),
                   backend->allocate(in_shard * network.losses_per_sample() * sizeof(float))});
  }
}

void BatchPass::assign_shards(std::uint64_t step) {
  model_.exchange().assign_shards(slicer_.partition(step), model_.engine().job().rank(), batch_shards_);
}

// Gradients can leave early only where all ranks know which micro-batch is their last.
BatchPass::Outcome BatchPass::run(std::uint64_t step) {
  assign_shards(step);
  left_out_[step % 2] = 0;
  slicer_.begin_pass(step);
  WeightsListener only_of_weights(model_.exchange());
  PassHooks hooks = slicer_.may_stop() ? PassHooks{only_of_weights, nullptr, &slicer_} : PassHooks{model_.exchange()};
  // Under --staleness the ranks would learn of it too late to keep the state that an unbroken run has.
  if (model_.exchange().delay() == 0) hooks.cancellation = &interruption_.cancellation();
  samples_.data().forget_old_prefetches();
  for (const std::unique_ptr<Worker>& worker : workers_) worker->loss_weight = 0;
  const bool is_whole = interruption_.attempt([&] {
    team_.run_members({batch_shards_.size(), weight_count_}, [&](Range part, std::size_t member) {
      for (const BatchShard& shard : slice(std::span(batch_shards_), part))
        run_shard(step, shard, *workers_[member], hooks);
    });
  });
  if (!is_whole) model_.exchange().await_weights();
  Outcome outcome{.dropped = slicer_.end_pass(left_out_[step % 2]), .is_abandoned = !is_whole};
  for (const std::unique_ptr<Worker>& worker : workers_) outcome.loss_weight += worker->loss_weight;
  return outcome;
}

// The first pass runs the back end's trials, the second goes kernel by kernel, and the last two are CUDA graphs. The
// second and the fourth compute the same step, so graphs are dropped if their gradients' lengths differ.
void BatchPass::warm_up(std::uint64_t step) {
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
  assign_shards(step);
  for (BatchShard shard : batch_shards_) {
    shard.gradients = model_.exchange().gradients().data();
    run_shard(step, shard, *workers_.front(), {nobody, observer});
  }
}

// The first worker is on the job's thread.
void BatchPass::enter(StepPhase phase, const Worker& worker) {
  if (&worker == workers_.front().get()) timer_.enter(phase);
}

Shards::Draw BatchPass::draw_rows(std::uint64_t step, const BatchShard& shard, std::vector<RowId>& rows) const {
  const Batch batch = plan_.batch(step);
  const Shards::Draw own = plan_.part(batch, shard.chunks, shard.of);
  rows.resize(own.places.size());
  plan_.row_ids(batch.epoch, own.places, rows);
  return own;
}

void BatchPass::run_shard(std::uint64_t step, const BatchShard& shard, Worker& worker, PassHooks hooks) {
  enter(StepPhase::batch, worker);
  if (samples_.data().schema().is_streamed) {
    for (const std::uint64_t coming : {step, step + 1}) {
      draw_rows(coming, shard, worker.rows);
      samples_.data().prefetch(worker.rows);
    }
  }
  const Shards::Draw own = draw_rows(step, shard, worker.rows);
  worker.rows.resize(worker.rows.size() - left_out_[step % 2]);
  const NormGroups groups = model_.network().groups();
  const std::size_t count = groups.count(worker.rows.size());
  WeightsListener before_the_last(hooks.listener);
  // A shard without rows still has a micro-batch, which writes its zeros.
  for (std::size_t first = 0; first < std::max<std::size_t>(count, 1); first += groups_at_once_) {
    const Range rows = groups.samples_in({first, first + groups_at_once_}, worker.rows.size());
    if (first > 0 && hooks.slicer != nullptr && !hooks.slicer->should_continue()) {
      left_out_[step % 2] = worker.rows.size() - rows.begin;
      worker.rows.resize(rows.begin);
      break;
    }
    Pass pass{worker.backend,
              model_.parameters(),
              shard.gradients,
              seed_,
              step,
              own.before + rows.begin,
              first == 0 ? Write::replace : Write::add,
              model_.exchange().sparse_gradients()};
    pass.cancellation = hooks.cancellation;
    if (first > 0) enter(StepPhase::batch, worker);
    run_micro_batch(pass, rows, worker,
                    {rows.end == worker.rows.size() ? hooks.listener : before_the_last, hooks.observer});
  }
  const std::span<const float> losses =
      worker.losses.floats().first(worker.rows.size() * model_.network().losses_per_sample());
  worker.backend.run(op::Sum{losses, shard.loss});
  worker.loss_weight += losses.size();
}

void BatchPass::run_micro_batch(const Pass& pass, Range rows, Worker& worker, PassHooks hooks) {
  const Network& network = model_.network();
  const std::span<const RowId> ids = slice(std::span(worker.rows), rows);
  const std::size_t shift = plan_.text_shift(plan_.batch(pass.step).epoch, network.tokens_per_sample());
  const InputBatch& batch = worker.feeder.load(
      ids, {augmentation_, random_key(seed_, RandomUse::augment).fork(pass.step), pass.first_row, shift});
  enter(StepPhase::forward, worker);
  if (hooks.observer != nullptr) hooks.observer->before_forward(ids);
  float* const losses = worker.losses.floats().data() + rows.begin * network.losses_per_sample();
  worker.workspace.forward(pass, batch, losses, hooks.listener, hooks.observer);
  enter(StepPhase::backward, worker);
  worker.workspace.backward(pass, hooks.listener, hooks.observer);
}

}  // namespace lockstep
