#include "train/batch_pass.hpp"

#include "core/error.hpp"
#include "data/classes.hpp"

namespace lockstep {
namespace {

Buffer upload_balanced_weights(const Model& model, const Samples& samples) {
  const Task& task = model.description().task;
  if (task.loss != Loss::ce && task.classes.empty()) {
    refuse(
        "--class-weight needs one class for each row, and the labels of {} are values or several to a row; leave it "
        "out",
        samples.data().schema().name);
  }
  const std::vector<float> weights = balanced_weights(samples.class_counts(task));
  Buffer uploaded = model.engine().backend().allocate(weights.size() * sizeof(float));
  model.engine().write(uploaded.floats(), weights);
  return uploaded;
}

}  // namespace

BatchPass::BatchPass(const Model& model, const Samples& samples, const BatchPlan& plan, const TrainOptions& options,
                     StepTimer& timer)
    : model_(model),
      samples_(samples),
      plan_(plan),
      seed_(options.seed),
      timer_(timer),
      shares_(model.exchange().shares(model.engine().job().rank(), model.engine().job().size())),
      team_(static_cast<int>(model.engine().lanes().size())) {
  if (options.class_weight == ClassWeight::balanced) class_weights_ = upload_balanced_weights(model, samples);
  const std::size_t most_rows = shares_.empty() ? 0 : plan.most_rows_in_part(shares_.front().of);
  MemoryBudget& memory = model.engine().memory();
  for (Backend* const backend : model.engine().lanes()) {
    lanes_.emplace_back(new Lane{*backend, Feeder(samples, *backend, most_rows, memory),
                                 Workspace(model.network(), *backend, most_rows, Workspace::Use::training, memory),
                                 std::vector<RowId>(most_rows)});
  }
}

void BatchPass::run(std::uint64_t step) {
  team_.run_members({shares_.size(), model_.network().flat_size()}, [&](Range part, std::size_t member) {
    for (const Share& share : slice(std::span(shares_), part))
      run_share(step, share, *lanes_[member], model_.exchange());
  });
}

void BatchPass::replay(std::uint64_t step, PassListener& listener) {
  for (Share share : shares_) {
    share.gradients = model_.exchange().gradients().data();
    run_share(step, share, *lanes_.front(), listener);
  }
}

void BatchPass::run_share(std::uint64_t step, const Share& share, Lane& lane, PassListener& listener) {
  const auto enter = [&](StepPhase phase) {
    if (&lane == lanes_.front().get()) timer_.enter(phase);  // That lane is on the job's thread.
  };
  enter(StepPhase::batch);
  const Batch batch = plan_.batch(step);
  const Shards::Draw own = plan_.part(batch, share.index, share.of);
  lane.rows.resize(own.places.size());
  plan_.row_ids(batch.epoch, own.places, lane.rows);
  const LoadedRows loaded = lane.feeder.load(lane.rows);

  enter(StepPhase::forward);
  const Pass pass{lane.backend, model_.exchange().weights().data(), share.gradients, seed_, step,
                  own.before,   model_.exchange().sparse_gradient()};
  lane.workspace.forward(pass, loaded.inputs, model_.description().task.loss, loaded.targets, listener);
  if (const std::span<const float> weights = class_weights_.floats(); !weights.empty()) {
    lane.workspace.weigh_by_class(pass, weights.data(), loaded.targets);
  }
  lane.backend.sum(lane.workspace.row_losses(), share.loss);

  enter(StepPhase::backward);
  lane.workspace.backward(pass, listener);
}

}  // namespace lockstep
