#include "train/inference.hpp"

#include <algorithm>
#include <numeric>

namespace lockstep {
namespace {

// Enough rows for fast products, but few enough that a very wide model's activations stay small.
std::size_t rows_at_a_time(const Network& network) {
  constexpr std::size_t kMostRows = 256;
  constexpr std::size_t kMostFloats = std::size_t{8} << 20;
  std::size_t floats_a_row = network.is_sparse() ? 0 : network.features();
  for (const Stage& stage : network.stages()) floats_a_row += stage.width;
  return std::clamp<std::size_t>(kMostFloats / floats_a_row, 1, kMostRows);
}

}  // namespace

Inference::Inference(const Model& model, const Samples& samples)
    : model_(model),
      rows_at_a_time_(rows_at_a_time(model.network())),
      feeder_(samples, model.engine().backend(), rows_at_a_time_, model.engine().memory()),
      workspace_(model.network(), model.engine().backend(), rows_at_a_time_, Workspace::Use::evaluation,
                 model.engine().memory()) {}

void Inference::forward(Range rows) {
  const Engine& engine = model_.engine();
  ids_.resize(rows.size());
  std::iota(ids_.begin(), ids_.end(), rows.begin);
  const LoadedRows loaded = feeder_.load(ids_);
  PassListener nobody;
  workspace_.forward({engine.backend(), model_.exchange().weights().data()}, loaded.inputs,
                     model_.description().task.loss, loaded.targets, nobody);
  losses_ = engine.read(workspace_.row_losses());
  outputs_ = engine.read(workspace_.outputs().values());
}

std::size_t predicted_class(std::span<const float> outputs) {
  if (outputs.size() == 1) return outputs[0] > 0 ? 1 : 0;
  return std::ranges::max_element(outputs) - outputs.begin();
}

}  // namespace lockstep
