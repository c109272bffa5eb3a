#include "infer/inference.hpp"

#include <algorithm>
#include <numeric>

namespace lockstep {
namespace {

// Enough rows for fast matmuls, but few enough that a very wide model's activations stay small.
std::size_t rows_at_a_time(const Network& network) {
  constexpr std::size_t kMostRows = 256;
  constexpr std::size_t kMostFloats = std::size_t{4} << 20;
  const std::size_t floats_a_row =
      (network.is_sparse() ? 0 : network.input().size()) + MemoryPlan(network, Use::evaluation).floats_a_sample();
  return std::clamp<std::size_t>(kMostFloats / floats_a_row, 1, kMostRows);
}

}  // namespace

Inference::Inference(const Model& model, const Samples& samples)
    : model_(model),
      data_(samples.data()),
      rows_at_a_time_(rows_at_a_time(model.network())),
      feeder_(samples, model.engine().backend(), rows_at_a_time_, model.engine().memory()),
      workspace_(model.network(), model.engine().backend(), rows_at_a_time_, Use::evaluation, model.engine().memory()),
      row_losses_(model.engine().backend().allocate(rows_at_a_time_ * sizeof(float))) {}

std::span<const RowId> Inference::ids_of(Range rows) {
  ids_.resize(rows.size());
  std::iota(ids_.begin(), ids_.end(), rows.begin);
  return ids_;
}

void Inference::forward(Range rows, Range next) {
  const Engine& engine = model_.engine();
  const LoadedRows loaded = feeder_.load(ids_of(rows));
  data_.prefetch(ids_of(next));
  PassListener nobody;
  const ConstMatrix outputs = workspace_.forward({.backend = engine.backend(),
                                                  .weights = model_.exchange().weights().data(),
                                                  .sparse_input = loaded.sparse_inputs,
                                                  .tokens{loaded.tokens, loaded.targets.classes}},
                                                 loaded.inputs, nobody);
  model_.compute_loss(engine.backend(),
                      {model_.description().task.loss, outputs, loaded.targets, row_losses_.floats().data()});
  losses_ = engine.read(row_losses_.floats().first(rows.size()));
  outputs_ = engine.read(outputs.values());
}

std::size_t predicted_class(std::span<const float> outputs) {
  if (outputs.size() == 1) return outputs[0] > 0 ? 1 : 0;
  return std::ranges::max_element(outputs) - outputs.begin();
}

}  // namespace lockstep
