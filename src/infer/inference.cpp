#include "infer/inference.hpp"

#include <algorithm>
#include <numeric>

#include "nn/memory_plan.hpp"

namespace lockstep {
namespace {

// Enough rows for fast matmuls, but few enough that a very wide model's activations stay small.
std::size_t rows_at_a_time(const Network& network, std::size_t factor) {
  constexpr std::size_t kMaxRows = 256;
  constexpr std::size_t kMaxFloats = std::size_t{4} << 20;
  const std::size_t floats_a_row = (network.is_sparse() ? 0 : network.sample_shape().size()) +
                                   MemoryPlan(network, evaluation_instructions(network)).floats_a_sample();
  return std::clamp<std::size_t>(factor * kMaxFloats / floats_a_row, 1, factor * kMaxRows);
}

}  // namespace

Inference::Inference(const Model& model, const Samples& samples, Range reused, Reading reading)
    : model_(model),
      data_(samples.data()),
      reading_(reading),
      width_(reading == Reading::outputs           ? model.network().outputs()
             : reading == Reading::predicted_class ? 1
                                                   : 0),
      losses_per_row_(model.network().losses_per_sample()),
      rows_at_a_time_(rows_at_a_time(model.network(), model.engine().backend().preferences().chunk_factor)),
      feeder_(model.network(), samples, reused, model.engine().backend(), rows_at_a_time_,
              model.engine().backend_memory()),
      workspace_(model.network(), evaluation_instructions(model.network()), model.engine().backend(), rows_at_a_time_,
                 model.engine().backend_memory()),
      row_losses_(model.engine().backend().allocate(rows_at_a_time_ * losses_per_row_ * sizeof(float))),
      row_classes_(model.engine().backend().allocate(rows_at_a_time_ * sizeof(float))),
      readings_(model.engine().backend().allocate_readback(rows_at_a_time_ * width_ * sizeof(float))),
      losses_(model.engine().backend().allocate_readback(rows_at_a_time_ * losses_per_row_ * sizeof(float))) {}

std::span<const RowId> Inference::ids_of(Range rows) {
  ids_.resize(rows.size());
  std::iota(ids_.begin(), ids_.end(), rows.begin);
  return ids_;
}

double Inference::loss_of(std::size_t row) const {
  const std::span<const float> losses = losses_.floats().subspan(row * losses_per_row_, losses_per_row_);
  return std::accumulate(losses.begin(), losses.end(), 0.0);
}

void Inference::forward(Range rows, Range next, const Cancellation* cancellation) {
  const Engine& engine = model_.engine();
  const InputBatch& batch = feeder_.load(ids_of(rows));
  data_.forget_old_prefetches();
  data_.prefetch(ids_of(next));
  PassListener nobody;
  Backend& backend = engine.backend();
  const Pass pass{.backend = backend, .parameters = model_.parameters(), .cancellation = cancellation};
  const ConstMatrix outputs = workspace_.forward(pass, batch, row_losses_.floats().data(), nobody);
  const auto download = [&](const Buffer& target, const float* source, std::size_t count) {
    backend.download(std::as_writable_bytes(target.floats().first(count)), std::as_bytes(std::span(source, count)));
  };
  const bool picks = reading_ == Reading::predicted_class;
  if (picks) backend.run(op::ArgMax{outputs, row_classes_.floats().data()});
  download(readings_, picks ? row_classes_.floats().data() : outputs.data, rows.size() * width_);
  download(losses_, row_losses_.floats().data(), rows.size() * losses_per_row_);
  engine.wait(backend.fence());
  engine.job().progress();
}

std::size_t predicted_class(std::span<const float> outputs) {
  if (outputs.size() == 1) return outputs[0] > 0 ? 1 : 0;
  return std::ranges::max_element(outputs) - outputs.begin();
}

}  // namespace lockstep
