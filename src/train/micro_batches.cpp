#include "train/micro_batches.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "nn/memory_plan.hpp"

namespace lockstep {
namespace {

/// How many samples fit in a share of a GPU's `bytes`, beside the optimizer and a copy of the weights in bf16.
std::size_t samples_on_gpu(const Model& model, double bytes, double share) {
  const Network& network = model.network();
  const MemoryPlan plan(network, Use::training);
  const Preferences preferences = model.engine().backend().preferences();
  const std::size_t others =
      10 * network.flat_size() + bytes_of(preferences.activations, plan.scratch_floats * preferences.chunk_factor);
  const double left = std::max(bytes - static_cast<double>(others), 0.0) * share;
  return static_cast<std::size_t>(left / sizeof(float)) / (network.input().size() + plan.floats_a_sample());
}

// The rest of the memory is for scratch, the libraries and evaluation.
std::size_t micro_batch_size_on_gpu(const Model& model, const TrainOptions& options, std::size_t wanted,
                                    DeviceShare memory) {
  const double weights_and_gradients = 2.0 * sizeof(float) * static_cast<double>(model.network().flat_size());
  const std::size_t roomy = std::max<std::size_t>(samples_on_gpu(model, memory.total - weights_and_gradients, 0.7), 1);
  const std::size_t size = options.micro_batch_size.value_or(std::min(roomy, wanted));
  const std::size_t ranks = model.engine().job().size();
  const std::size_t at_once = std::min(
      size, options.balance ? max_balanced_parts(options.batch_size, ranks) : ceil_div(options.batch_size, ranks));
  const std::size_t fitting = samples_on_gpu(model, memory.free, 0.9);
  if (at_once <= fitting) return size;
  refuse(
      "not enough memory on the GPU for {} at a time, with {} of {} free. {}", format_count(at_once, "sample"),
      format_bytes(memory.free), format_bytes(memory.total),
      fitting >= model.network().groups().size
          ? fmt::format("--micro-batch-size {} would fit.", fitting)
          : "No micro-batch fits: use a smaller model or --norm-group, or see with nvidia-smi what else uses the GPU.");
}

}  // namespace

// By the memory that there is, not by what is free, so that a run repeats. Sparse rows take next to none.
std::size_t choose_micro_batch_size(const Model& model, const TrainOptions& options, std::size_t stored) {
  constexpr double kReproducibleBytes = 1 << 30;  // For each piece, whatever the host.
  const Network& network = model.network();
  constexpr std::size_t kStopsInSlice = 8;  // Micro-batches in a slice: a slow rank can give up only between two.
  std::size_t wanted = options.backup_ranks > 0
                           ? ceil_div(options.batch_size, kStopsInSlice * model.engine().job().size())
                           : options.batch_size.value();
  if (stored > 0) wanted = std::min(wanted, stored);
  if (network.is_sparse()) return options.micro_batch_size.value_or(wanted);
  if (const std::optional<DeviceShare> memory = model.engine().backend().device_share()) {
    return micro_batch_size_on_gpu(model, options, wanted, *memory);
  }
  if (options.micro_batch_size) return *options.micro_batch_size;
  const double bytes =
      options.compute.reproducible ? kReproducibleBytes : total_memory_share(model.engine().ranks_on_host()) / 3;
  const std::size_t floats = network.input().size() + MemoryPlan(network, Use::training).floats_a_sample();
  const std::size_t fitting = std::max<std::size_t>(static_cast<std::size_t>(bytes / sizeof(float)) / floats, 1);
  return std::min(fitting, wanted);
}

}  // namespace lockstep
