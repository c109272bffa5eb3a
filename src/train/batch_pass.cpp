#include "train/batch_pass.hpp"

namespace lockstep {

BatchPass::BatchPass(const Model& model, const Samples& samples, const BatchPlan& plan, std::uint64_t seed,
                     StepTimer& timer)
    : model_(model),
      samples_(samples),
      plan_(plan),
      seed_(seed),
      timer_(timer),
      feeder_(samples, model.engine().backend(), most_rows(), model.engine().memory()),
      workspace_(model.network(), model.engine().backend(), most_rows(), Workspace::Use::training,
                 model.engine().memory()),
      rows_(most_rows()) {}

Range BatchPass::own_slice(std::size_t batch_rows) const {
  const Job& job = model_.engine().job();
  return part_of({0, batch_rows}, job.rank(), job.size());
}

void BatchPass::run(std::uint64_t step, PassListener& listener) {
  const Engine& engine = model_.engine();
  const Exchange& exchange = model_.exchange();

  timer_.enter(StepPhase::batch);
  const Batch batch = plan_.batch(step);
  const Range own = own_slice(batch.places.size());
  rows_.resize(own.size());
  plan_.row_ids(batch.epoch, {batch.places.begin + own.begin, batch.places.begin + own.end}, rows_);
  const LoadedRows loaded = feeder_.load(rows_);

  timer_.enter(StepPhase::forward);
  const Pass pass{engine.backend(), exchange.weights().data(), exchange.gradients().data(), seed_, step, own.begin};
  workspace_.forward(pass, loaded.inputs, model_.description().task.loss, loaded.targets, listener);
  engine.backend().sum(workspace_.row_losses(), &exchange.sums()->loss);

  timer_.enter(StepPhase::backward);
  workspace_.backward(pass, listener);
}

}  // namespace lockstep
