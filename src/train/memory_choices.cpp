#include "train/memory_choices.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "engine/packing_feeder.hpp"
#include "nn/memory_plan.hpp"

namespace lockstep {
namespace {

// To a packed network, each token is a sample.

double bytes_a_sample(const Network& network, const MemoryPlan& plan) {
  return static_cast<double>((network.sample_shape().size() + plan.floats_a_sample()) * sizeof(float));
}

std::size_t samples_in(double bytes, const Network& network, const MemoryPlan& plan) {
  return static_cast<std::size_t>(std::max(bytes, 0.0) / bytes_a_sample(network, plan));
}

/// How many samples fit in a share of a GPU's `bytes`, beside the optimizer and a copy of the weights in bf16.
std::size_t samples_on_gpu(const Model& model, const MemoryPlan& plan, double bytes, double share) {
  const Network& network = model.network();
  const Preferences preferences = model.engine().backend().preferences();
  const std::size_t others =
      10 * network.flat_size() + bytes_of(preferences.activations, plan.chunk_floats * preferences.chunk_factor);
  return samples_in((bytes - static_cast<double>(others)) * share, network, plan);
}

/// How many samples fit in the memory that is free now.
std::size_t samples_that_fit(const Model& model, const MemoryPlan& plan) {
  constexpr double kUsableShare = 0.9;
  constexpr std::size_t kCopiesToCome =
      5;  // Of the trained weights: two for the optimizer, and three for a checkpoint.
  if (const std::optional<DeviceShare> memory = model.engine().backend().device_share())
    return samples_on_gpu(model, plan, memory->free, kUsableShare);
  const std::size_t others = (kCopiesToCome * model.network().flat_size() + plan.chunk_floats) * sizeof(float);
  const double bytes = (model.engine().memory().left_bytes() - static_cast<double>(others)) * kUsableShare;
  return samples_in(bytes, model.network(), plan) / model.engine().workers().size();
}

// By the memory that there is, not by what is free, so that a run repeats. Sparse rows take next to none.
std::size_t default_micro_batch_size(const Model& model, const MemoryPlan& plan, const TrainOptions& options) {
  constexpr double kReproducibleBytes = 1 << 30;  // For each piece, whatever the host.
  const Network& network = model.network();
  if (network.is_sparse()) return options.batch_size;
  if (const std::optional<DeviceShare> memory = model.engine().backend().device_share()) {
    const std::size_t weights =
        2 * network.flat_size() * sizeof(float) + ParameterStore::frozen_bytes(network.parameters());
    // The rest is for scratch, the libraries and evaluation.
    return samples_on_gpu(model, plan, memory->total - static_cast<double>(weights), 0.7);
  }
  const double bytes =
      options.compute.reproducible ? kReproducibleBytes : total_memory_share(model.engine().ranks_on_host()) / 3;
  if (network.adapters().empty() && !network.is_packed()) return samples_in(bytes, network, plan);
  // A CPU gains no speed from more tokens than this. Activations are most of what an adapter costs, and it has no large
  // gradient to add to in each micro-batch.
  const std::size_t enough_tokens = network.adapters().empty() ? 1024 : 512;
  return std::min(samples_in(bytes, network, plan), enough_tokens / network.tokens_per_sample());
}

/// Whatever the memory.
std::size_t wanted_micro_batch_size(const Model& model, const TrainOptions& options, std::size_t stored_size) {
  constexpr std::size_t kStopsInSlice = 8;  // Micro-batches in a slice: a slow rank can give up only between two.
  if (options.micro_batch_size) return *options.micro_batch_size;
  const std::size_t wanted = options.backup_ranks > 0
                                 ? ceil_div(options.batch_size, kStopsInSlice * model.engine().job().size())
                                 : options.batch_size.value();
  return stored_size > 0 ? std::min(wanted, stored_size) : wanted;
}

/// `rows` are a packed network's tokens, or else samples.
void require_room_on_gpu(const Model& model, const MemoryPlan& plan, std::size_t rows) {
  const std::optional<DeviceShare> memory = model.engine().backend().device_share();
  if (!memory) return;
  const std::size_t fitting = samples_that_fit(model, plan);
  if (rows <= fitting) return;
  const bool is_packed = model.network().is_packed();
  refuse(
      "not enough memory on the GPU for {} at a time, with {} of {} free. {}",
      format_count(rows, is_packed ? "token" : "sample"), format_bytes(memory->free), format_bytes(memory->total),
      fitting < model.network().groups().size
          ? "No micro-batch fits: use a smaller model or --norm-group, or see with nvidia-smi what else uses the GPU."
      : is_packed ? fmt::format("--micro-batch-size 1 --context {} would fit.", fitting)
                  : fmt::format("--micro-batch-size {} would fit.", fitting));
}

/// The rows of the network that a rank must compute at once at least, and that it will at most.
struct RowsAtOnce {
  std::size_t least;
  std::size_t most;
};

RowsAtOnce choose_for_samples(const Model& model, const MemoryPlan& plan, const TrainOptions& options,
                              MemoryChoices& choices) {
  const std::size_t ranks = model.engine().job().size();
  const std::size_t in_slice =
      options.balance ? max_balanced_chunks(options.batch_size, ranks) : ceil_div(options.batch_size, ranks);
  if (!options.micro_batch_size)
    choices.micro_batch_size =
        std::clamp<std::size_t>(default_micro_batch_size(model, plan, options), 1, choices.micro_batch_size);
  return {model.network().groups().size, std::min(choices.micro_batch_size, in_slice)};
}

RowsAtOnce choose_for_conversations(const Model& model, const MemoryPlan& plan, const Samples& samples,
                                    const TrainOptions& options, MemoryChoices& choices) {
  const std::size_t longest = rows_of_longest_sequence(samples, model.engine().backend());
  std::size_t& tokens = choices.micro_batch_tokens =
      std::min(choices.micro_batch_size, options.batch_size.value()) * longest;
  if (!options.micro_batch_size) tokens = std::min(tokens, default_micro_batch_size(model, plan, options));
  return {longest, std::max(tokens, longest)};
}

}  // namespace

MemoryChoices choose_memory(const Model& model, const Samples& samples, const TrainOptions& options,
                            std::size_t stored_size) {
  const Network& network = model.network();
  const Instructions training = training_instructions(network);
  const MemoryPlan plan(network, training);
  const ActivationCheckpointing wanted = options.activation_checkpointing;
  if (wanted == ActivationCheckpointing::on && network.blocks() == 0)
    model.engine().job().note(
        "warning: --activation-checkpointing recomputes blocks, such as residual(...), and this model has none");
  MemoryChoices choices{wanted_micro_batch_size(model, options, stored_size)};
  const RowsAtOnce rows = network.is_packed() ? choose_for_conversations(model, plan, samples, options, choices)
                                              : choose_for_samples(model, plan, options, choices);
  choices.checkpoints_activations =
      network.blocks() > 0 && (wanted == ActivationCheckpointing::on || (wanted == ActivationCheckpointing::automatic &&
                                                                         samples_that_fit(model, plan) < rows.least));
  require_room_on_gpu(
      model,
      choices.checkpoints_activations ? MemoryPlan(network, with_activation_checkpointing(network, training)) : plan,
      rows.most);
  return choices;
}

}  // namespace lockstep
