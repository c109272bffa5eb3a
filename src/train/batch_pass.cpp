#include "train/batch_pass.hpp"

#include <algorithm>

#include "backend/streams.hpp"
#include "core/error.hpp"
#include "train/dealing.hpp"

namespace lockstep {
namespace {

/// Passes on all but `have_gradients`, so that the exchange sends no gradients that a later micro-batch
/// may still add to.
class WeightsListener final : public PassListener {
 public:
  explicit WeightsListener(PassListener& listener) : listener_(listener) {}
  void begin_pass(bool is_training) override { listener_.begin_pass(is_training); }
  void before_node(std::size_t node, bool is_backward) override { listener_.before_node(node, is_backward); }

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
      deals_by_tokens_(samples.are_conversations() && !plan.is_sharded()),
      weight_count_(model.network().parameter_count()),
      slicer_(slicer),
      timer_(timer),
      interruption_(interruption),
      team_(static_cast<int>(options.memory.workers)) {
  const Network& network = model.network();
  const MemoryChoices& choices = options.memory;
  const FeederLimits limits{
      .samples = deals_by_tokens_ ? plan.rows_in_full_batch()
                                  : plan.max_rows_in(model.engine().pieces() > 0 ? 1 : slicer.max_chunks(),
                                                     slicer.partition(0).chunks()),
      .groups = network.groups(),
      .groups_at_once = choices.micro_batch_size >= options.batch_size
                            ? options.batch_size
                            : std::max<std::size_t>(choices.micro_batch_size / network.groups().size, 1),
      .tokens_at_once = choices.micro_batch_tokens,
      .reused{0, choices.keeps_data_on_gpu ? samples.data().rows() : 0}};
  Instructions instructions = training_instructions(network);
  if (choices.checkpoints_activations) instructions = with_activation_checkpointing(network, instructions);
  MemoryBudget& memory = model.engine().backend_memory();
  const std::vector<Backend*> backends = model.engine().workers();
  for (Backend* const backend : std::span(backends).first(choices.workers)) {
    backend->reserve_scratch(choices.scratch_bytes);
    std::unique_ptr<Feeder> feeder = make_feeder(network, samples, limits, *backend, memory);
    Workspace workspace(network, instructions, *backend, feeder->max_rows(), memory);
    Buffer losses = backend->allocate(feeder->max_losses() * sizeof(float));
    const bool is_padded = network.is_packed() && backend->preferences().wants_few_shapes();
    Buffer padded_losses = is_padded ? backend->allocate(feeder->max_rows() * sizeof(float)) : Buffer();
    workers_.emplace_back(new Worker{*backend, std::move(feeder), std::move(workspace),
                                     std::vector<RowId>(limits.samples), std::move(losses), std::move(padded_losses)});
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
  if (model_.exchange().options().delay == 0) hooks.cancellation = &interruption_.cancellation();
  samples_.data().forget_old_prefetches();
  for (const std::unique_ptr<Worker>& worker : workers_) worker->loss_weight = worker->tokens = 0;
  const bool is_whole = interruption_.attempt([&] {
    team_.run_members({batch_shards_.size(), weight_count_}, [&](Range part, std::size_t member) {
      for (const BatchShard& shard : slice(std::span(batch_shards_), part))
        run_shard(step, shard, *workers_[member], hooks);
    });
  });
  if (!is_whole) model_.await_weights();
  model_.serve();
  Outcome outcome{.dropped = slicer_.end_pass(left_out_[step % 2]), .is_abandoned = !is_whole};
  for (const std::unique_ptr<Worker>& worker : workers_) {
    outcome.loss_weight += worker->loss_weight;
    outcome.tokens += worker->tokens;
  }
  return outcome;
}

std::size_t BatchPass::own_losses(std::uint64_t step) {
  assign_shards(step);
  std::size_t losses = 0;
  std::vector<RowId> rows;
  for (const BatchShard& shard : batch_shards_) {
    draw_rows(step, shard, rows);
    for (const RowId row : rows) losses += samples_.losses_of(row);
    losses -= samples_.ignored_losses(rows);
  }
  return losses;
}

// The first pass runs the back end's trials, the second goes kernel by kernel, and the last two are CUDA graphs. The
// second and the fourth compute the same step, so graphs are dropped if their gradients' lengths differ.
void BatchPass::warm_up(std::uint64_t step) {
  const Engine& engine = model_.engine();
  const Buffer total = engine.backend().allocate(sizeof(float));
  model_.await_weights();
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
  assign_shards(step);
  for (const BatchShard& shard : batch_shards_)
    run_shard(step, shard, *workers_.front(), {model_.weights_listener(), observer});
  model_.serve();
}

// The first worker is on the job's thread.
void BatchPass::enter(StepPhase phase, const Worker& worker) {
  if (&worker == workers_.front().get()) timer_.enter(phase);
}

// Pieces must not depend on the ranks, so they get equal shares of the tokens, whoever computes them.
std::size_t BatchPass::draw_rows(std::uint64_t step, const BatchShard& shard, std::vector<RowId>& rows) const {
  const Batch batch = plan_.batch(step);
  const Shards::Draw own = deals_by_tokens_ ? Shards::Draw{batch.places} : plan_.part(batch, shard.chunks, shard.of);
  rows.resize(own.places.size());
  plan_.row_ids(batch.epoch, own.places, rows);
  if (!deals_by_tokens_) return own.before;
  const auto tokens_of = [&](RowId row) { return samples_.data().conversation(row).tokens().size(); };
  const std::size_t pieces = model_.engine().pieces();
  rows = pieces > 0 ? deal_by_cost(rows, tokens_of, Partition::even(pieces, pieces), shard.chunks.begin)
                    : deal_by_cost(rows, tokens_of, slicer_.partition(step), model_.engine().job().rank());
  return 0;
}

void BatchPass::run_shard(std::uint64_t step, const BatchShard& shard, Worker& worker, PassHooks hooks) {
  enter(StepPhase::batch, worker);
  if (samples_.data().schema().is_streamed) {
    for (const std::uint64_t coming : {step, step + 1}) {
      draw_rows(coming, shard, worker.rows);
      samples_.data().prefetch(worker.rows);
    }
  }
  const std::size_t before = draw_rows(step, shard, worker.rows);
  worker.rows.resize(worker.rows.size() - left_out_[step % 2]);
  const std::span<const MicroBatch> micro_batches = worker.feeder->cut(worker.rows);
  for (SparseGradient& gradient : shard.sparse_gradients) gradient.clear();
  WeightsListener before_the_last(hooks.listener);
  std::size_t losses = 0;
  std::size_t ignored = 0;
  for (const MicroBatch& micro_batch : micro_batches) {
    const bool is_first = &micro_batch == &micro_batches.front();
    if (!is_first && !micro_batch.continues_sample && hooks.slicer != nullptr && !hooks.slicer->should_continue()) {
      left_out_[step % 2] = worker.rows.size() - micro_batch.samples.begin;
      break;
    }
    const Pass pass{worker.backend,
                    model_.parameters(),
                    shard.gradients,
                    seed_,
                    step,
                    before + micro_batch.samples.begin,
                    is_first || model_.exchange().reduces_each_pass() ? Write::replace : Write::add,
                    shard.sparse_gradients,
                    hooks.cancellation};
    if (!is_first) enter(StepPhase::batch, worker);
    run_micro_batch(pass, micro_batch, worker,
                    {&micro_batch == &micro_batches.back() ? hooks.listener : before_the_last, hooks.observer});
    losses = micro_batch.losses.end;
    ignored += samples_.ignored_losses(slice(std::span(worker.rows), micro_batch.samples));
    worker.tokens += micro_batch.tokens;
  }
  worker.backend.run(op::Sum{worker.losses.floats().first(losses), shard.loss});
  if (worker.has_padded_batches()) worker.backend.fence();
  worker.loss_weight += losses - ignored;
}

void BatchPass::run_micro_batch(const Pass& pass, const MicroBatch& micro_batch, Worker& worker, PassHooks hooks) {
  const std::size_t shift = plan_.text_shift(plan_.batch(pass.step).epoch, model_.network().tokens_per_sample());
  const std::size_t shard = plan_.is_sharded() ? model_.engine().job().rank() : 0;
  const InputBatch& batch = worker.feeder->load(
      micro_batch,
      {augmentation_, random_key(seed_, RandomUse::augment).fork(pass.step), pass.first_row, shift, shard});
  enter(StepPhase::forward, worker);
  if (hooks.observer != nullptr) hooks.observer->before_forward(slice(std::span(worker.rows), micro_batch.samples));
  const std::span<float> losses = slice(worker.losses.floats(), micro_batch.losses);
  float* const written = worker.has_padded_batches() ? worker.padded_losses.floats().data() : losses.data();
  worker.workspace.forward(pass, batch, written, hooks.listener, hooks.observer);
  enter(StepPhase::backward, worker);
  worker.workspace.backward(pass, hooks.listener, hooks.observer);
  if (!worker.has_padded_batches()) return;
  // The number of losses is seldom the same twice, so fences keep what depends on it out of the graphs.
  worker.backend.fence();
  worker.backend.copy(losses, written);
  worker.backend.fence();
}

}  // namespace lockstep
