#include "infer/inference.hpp"

#include <algorithm>
#include <numeric>

#include "engine/packing_feeder.hpp"
#include "nn/memory_plan.hpp"
#include "nn/scratch_plan.hpp"

namespace lockstep {
namespace {

// Enough rows for fast matmuls, but few enough that a very wide model's activations stay small.
std::size_t rows_at_a_time(const Network& network, std::size_t factor) {
  constexpr std::size_t kMaxRows = 256;
  constexpr std::size_t kMaxFloats = std::size_t{4} << 20;
  const std::size_t floats_a_row =
      dense_input_floats(network) + MemoryPlan(network, evaluation_instructions(network)).floats_a_sample();
  return std::clamp<std::size_t>(factor * kMaxFloats / floats_a_row, 1, factor * kMaxRows);
}

double workspace_bytes(const Model& model, std::size_t rows) {
  const Network& network = model.network();
  const Preferences preferences = model.engine().backend().preferences();
  const MemoryPlan plan(network, evaluation_instructions(network), preferences.activations);
  const std::size_t floats = rows * (dense_input_floats(network) + plan.floats_a_sample() + network.outputs());
  return static_cast<double>(floats * sizeof(float) + chunk_bytes(network, preferences, rows));
}

// Halves `rows` until the workspace fits in a small share of the GPU, since the weights may need nearly all of it.
// Free memory is ignored, since a varying batch size would change the results' last bits.
std::size_t within_share_of_gpu(const Model& model, std::size_t rows) {
  constexpr double kShareOfGpu = 1.0 / 32;
  if (!model.engine().backend().device_share()) return rows;
  const MemoryBudget& memory = model.engine().backend_memory();
  const double room = (memory.reserved_bytes() + memory.left_bytes()) * kShareOfGpu;
  while (rows > 1 && workspace_bytes(model, rows) > room) rows /= 2;
  return rows;
}

FeederLimits limits_for(const Model& model, const Samples& samples, Range reused) {
  constexpr std::size_t kConversationsAtATime = 32;
  constexpr std::size_t kTokensAtATime = 1024;
  const std::size_t factor = model.engine().backend().preferences().chunk_factor;
  const bool is_packed = model.network().is_packed();
  const std::size_t wanted =
      is_packed ? factor * kConversationsAtATime : within_share_of_gpu(model, rows_at_a_time(model.network(), factor));
  const std::size_t rows = std::clamp<std::size_t>(samples.data().rows(), 1, wanted);
  const std::size_t tokens = is_packed ? within_share_of_gpu(model, factor * kTokensAtATime) : 0;
  return {.samples = rows, .groups_at_once = rows, .tokens_at_once = tokens, .reused = reused};
}

std::size_t workspace_rows(const Model& model, const Samples& samples) {
  const FeederLimits limits = limits_for(model, samples, {});
  return model.network().is_packed() ? std::max(limits.tokens_at_once, rows_of_longest_sequence(samples))
                                     : limits.samples;
}

std::span<const RowId> listed(Range rows, std::vector<RowId>& ids) {
  ids.resize(rows.size());
  std::iota(ids.begin(), ids.end(), rows.begin);
  return ids;
}

}  // namespace

Inference::Inference(const Model& model, const Samples& samples, Range reused, Reading reading)
    : model_(model),
      samples_(samples),
      reading_(reading),
      width_(reading == Reading::outputs   ? model.network().outputs() / samples.max_losses()
             : reading == Reading::nothing ? 0
                                           : 1),
      limits_(limits_for(model, samples, reused)),
      feeder_(
          make_feeder(model.network(), samples, limits_, model.engine().backend(), model.engine().backend_memory())),
      workspace_(model.network(), evaluation_instructions(model.network()), model.engine().backend(),
                 feeder_->max_rows(), model.engine().backend_memory()),
      row_losses_(model.engine().backend().allocate(feeder_->max_losses() * sizeof(float))),
      row_classes_(model.engine().backend().allocate(feeder_->max_losses() * sizeof(float))),
      readings_(model.engine().backend().allocate_readback(feeder_->max_losses() * width_ * sizeof(float))),
      losses_(model.engine().backend().allocate_readback(feeder_->max_losses() * sizeof(float))) {}

double Inference::bytes_for(const Model& model, const Samples& samples) {
  const std::size_t losses = limits_for(model, samples, {}).samples * samples.max_losses();
  return workspace_bytes(model, workspace_rows(model, samples)) + static_cast<double>(3 * losses * sizeof(float));
}

std::size_t Inference::scratch_bytes_for(const Model& model, const Samples& samples) {
  return measure_scratch(model.network(), evaluation_instructions(model.network()), model.engine().backend(),
                         workspace_rows(model, samples), rows_of_longest_sequence(samples));
}

// Only conversations take several micro-batches, and they have no outputs that a later one would replace.
void Inference::forward(Range rows, Range next, const Cancellation* cancellation) {
  const Engine& engine = model_.engine();
  Backend& backend = engine.backend();
  float* const classes = row_classes_.floats().data();
  ConstMatrix outputs;
  std::size_t losses = 0;
  for (const MicroBatch& micro_batch : feeder_->cut(listed(rows, ids_))) {
    const InputBatch& batch = feeder_->load(micro_batch, {});
    samples_.data().forget_old_prefetches();
    samples_.data().prefetch(listed(next, next_ids_));
    const Pass pass{.backend = backend,
                    .parameters = model_.parameters(),
                    .cancellation = cancellation,
                    .predicted_tokens = reading_ == Reading::predicted_tokens ? classes + losses : nullptr};
    outputs = workspace_.forward(pass, batch, row_losses_.floats().data() + losses, model_.weights_listener());
    losses = micro_batch.losses.end;
  }
  const auto download = [&](const Buffer& target, const float* source, std::size_t count) {
    backend.download(std::as_writable_bytes(target.floats().first(count)), std::as_bytes(std::span(source, count)));
  };
  if (reading_ == Reading::predicted_class)
    backend.run(op::ArgMax{{outputs.data, losses, outputs.columns / samples_.max_losses()}, classes});
  download(readings_, reading_ == Reading::outputs ? outputs.data : classes, losses * width_);
  download(losses_, row_losses_.floats().data(), losses);
  engine.wait(backend.fence());
  engine.job().progress();
}

std::size_t predicted_class(std::span<const float> outputs) {
  if (outputs.size() == 1) return outputs[0] > 0 ? 1 : 0;
  return std::ranges::max_element(outputs) - outputs.begin();
}

}  // namespace lockstep
