#include "train/memory_needs.hpp"

#include <algorithm>
#include <set>

#include "engine/packing_feeder.hpp"
#include "infer/inference.hpp"
#include "nn/memory_plan.hpp"
#include "nn/scratch_plan.hpp"
#include "optim/optimizer.hpp"
#include "train/checkpointer.hpp"

namespace lockstep {
namespace {

constexpr double kMebibyte = 1 << 20;

double bytes_in(std::size_t floats) { return static_cast<double>(floats) * sizeof(float); }

std::size_t input_floats(const Network& network) {
  std::size_t floats = 0;
  for (const Input& input : network.inputs()) floats += input.shape.size();
  return floats;
}

}  // namespace

MemoryNeeds::MemoryNeeds(const Run& run)
    : run_(run),
      engine_(run.model.engine()),
      gpu_(engine_.backend().device_share()),
      sizes_(sizes_of(run.model.network())),
      passes_{pass_bytes(false), pass_bytes(true)},
      evaluation_bytes_(run.eval_samples == nullptr ? 0 : Inference::bytes_for(run.model, *run.eval_samples)),
      evaluation_scratch_bytes_(
          run.eval_samples == nullptr ? 0 : Inference::scratch_bytes_for(run.model, *run.eval_samples)) {
  resident_ = ResidentMemory::measure();
}

MemoryNeeds::Sizes MemoryNeeds::sizes_of(const Network& network) {
  const Units units(network);
  Sizes sizes{.dense = bytes_in(network.dense_range().size()),
              .sparse = bytes_in(network.sparse_floats()),
              .frozen = static_cast<double>(ParameterStore::frozen_bytes(network.parameters())),
              .frozen_saved = static_cast<double>(ParameterStore::frozen_bytes(network.saved_parameters())),
              .weight_slots = bytes_in(units.slots.back().weights.end),
              .gradient_slots = bytes_in(units.slots.back().gradients.end)};
  std::set<std::pair<std::size_t, std::size_t>> layouts;
  for (const Unit& unit : units.list) {
    sizes.frozen_in_units += bytes_in(unit.floats - unit.trainable_floats);
    if (layouts.emplace(unit.slot, unit.trainable_floats).second)
      sizes.gradient_layouts += bytes_in(unit.trainable_floats);
  }
  for (const Parameter& parameter : network.parameters())
    sizes.frozen_in_fp32 +=
        parameter.is_frozen() && parameter.storage == Storage::fp32 ? bytes_in(parameter.padded_size()) : 0;
  for (const Parameter& parameter : network.saved_parameters()) {
    double& largest = parameter.is_transposed ? sizes.largest_transposed : sizes.largest_tensor;
    largest = std::max(largest, bytes_in(parameter.size()));
  }
  return sizes;
}

MemoryNeeds::PassBytes MemoryNeeds::pass_bytes(bool checkpoints_activations) const {
  const Network& network = run_.model.network();
  Instructions list = training_instructions(network);
  if (checkpoints_activations) list = with_activation_checkpointing(network, list);
  const MemoryPlan plan(network, list, engine_.backend().preferences().activations);
  PassBytes bytes{list, plan.slot_floats, bytes_in(plan.floats_a_sample() + dense_input_floats(network))};
  for (const ParameterId id : with_discarded_gradients(network))
    bytes.fixed_bytes += bytes_in(network.parameters()[id].padded_size());
  return bytes;
}

// The allowances are for the code that has yet to run, the transport's buffers, and the scratch of each thread's
// matmuls. bench/memory_plan.py checks them.
Need MemoryNeeds::program(const MemoryChoices& choices, double ranks) const {
  const double anonymous = resident_.now - resident_.of_files;
  const double reserved = run_.model.engine().memory().reserved_bytes();
  double data = std::max(anonymous, reserved);
  // Images are decoded later, into their cache or for the next two steps, and photographs are large before scaling.
  if (const Schema& schema = run_.samples.data().schema(); schema.is_streamed) {
    const double slice =
        static_cast<double>(std::min(run_.options.batch_size.value(), run_.samples.total_rows())) / ranks;
    data = anonymous + reserved + 2 * slice * static_cast<double>(schema.features) + 96 * kMebibyte;
  }
  return {.what = "the program and the data",
          .own = data + (24 + 16 * choices.exchange.threads) * kMebibyte,
          .visited = resident_.of_files + 24 * kMebibyte + run_.mapped_data_bytes};
}

Need MemoryNeeds::weights(const ExchangeOptions& exchange, double ranks) const {
  const bool is_full = exchange.sharding == Sharding::full;
  const double gathered = is_full ? sizes_.weight_slots : exchange.sharding == Sharding::optimizer ? sizes_.dense : 0;
  const double frozen = sizes_.frozen - (is_full ? sizes_.frozen_in_units : 0);
  Need need{.what = "weights", .own = sizes_.sparse, .is_on_gpu = gpu_.has_value()};
  if (is_full) need.own += (sizes_.dense + sizes_.frozen_in_units) / ranks;
  if (exchange.sharding == Sharding::none) need.own += sizes_.dense;
  (engine_.collective().shares_gathered() ? need.shared : need.own) += gathered;
  (gpu_ ? need.own : need.shared) += frozen;
  // A GPU's matmuls read a copy in bf16.
  const Precision precision = engine_.backend().precision();
  if (gpu_ && (precision == Precision::bf16 || precision == Precision::bf16_mixed))
    need.own += (is_full ? gathered : sizes_.dense + sizes_.frozen_in_fp32) / 2;
  if (exchange.delay > 0) need.own += static_cast<double>(exchange.steps_kept()) * sizes_.dense;
  return need;
}

Need MemoryNeeds::gradients(const ExchangeOptions& exchange, std::size_t ranks) const {
  const auto steps = static_cast<double>(exchange.steps_kept());
  Need need{.what = "gradients", .is_on_gpu = gpu_.has_value()};
  if (exchange.pieces > 0) {
    const std::size_t pieces =
        exchange.carries_times ? max_balanced_chunks(exchange.pieces, ranks) : ceil_div(exchange.pieces, ranks);
    need.own = steps * static_cast<double>(pieces) * sizes_.dense;
    return need;
  }
  const bool is_full = exchange.sharding == Sharding::full;
  const double written = is_full ? sizes_.gradient_slots : steps * sizes_.dense;
  need.own = written + (is_full ? sizes_.dense / static_cast<double>(ranks) : 0);
  // In shared memory a rank adds up its part of the other ranks' gradients where they lie.
  const double here = engine_.ranks_on_host();
  if (engine_.collective().shares_gathered())
    need.visited = (here - 1) * std::min((is_full ? sizes_.gradient_layouts : written) / here, written);
  return need;
}

std::size_t MemoryNeeds::scratch_bytes(bool checkpoints_activations, std::size_t rows) const {
  if (!gpu_ || rows == 0) return evaluation_scratch_bytes_;
  const auto [known, is_new] = measured_scratch_bytes_.try_emplace({checkpoints_activations, rows});
  if (is_new) {
    known->second = measure_scratch(run_.model.network(), passes_.at(checkpoints_activations ? 1 : 0).instructions,
                                    engine_.backend(), rows, rows_of_longest_sequence(run_.samples));
  }
  return std::max(known->second, evaluation_scratch_bytes_);
}

// Each input may also cross as bytes, or have tables of its sequences.
Need MemoryNeeds::gpu_buffers(const MemoryChoices& choices, std::size_t rows) const {
  Need need{.what = "the GPU's scratch and buffers", .is_on_gpu = true};
  if (!gpu_) return need;
  const auto takes_pages = [&](std::size_t floats) { return rows * floats * sizeof(float) > kDevicePageBytes / 2; };
  const auto paged_slots =
      std::ranges::count_if(passes_.at(choices.checkpoints_activations ? 1 : 0).slot_floats, takes_pages);
  const std::size_t losses =
      std::min<std::size_t>(run_.options.batch_size, run_.samples.total_rows()) * run_.samples.max_losses();
  need.own =
      gpu_->overhead +
      static_cast<double>(scratch_bytes(choices.checkpoints_activations, rows) + paged_slots * kDevicePageBytes) +
      bytes_in(losses + rows * (2 * input_floats(run_.model.network()) - dense_input_floats(run_.model.network())));
  return need;
}

Need MemoryNeeds::resident_data() const {
  const std::uint64_t rows =
      run_.samples.data().rows() + (run_.eval_samples == nullptr ? 0 : run_.eval_samples->data().rows());
  return {.what = "the data on the GPU", .own = bytes_in(rows * input_floats(run_.model.network())), .is_on_gpu = true};
}

// A transposed tensor is put in a file's order whole.
Need MemoryNeeds::saving(const MemoryChoices& choices, double ranks) const {
  Need need{.what = "saving and resuming", .own = 2 * sizes_.largest_transposed};
  if (!choices.takes_snapshot || run_.options.out.empty()) return need;
  const auto buffers = static_cast<double>(buffer_names(run_.options).size());
  const double dense = buffers * sizes_.dense + sizes_.frozen_saved;
  // What is not sharded is written by one rank of a host.
  const bool has_parts = choices.exchange.sharding == Sharding::full;
  need.own += has_parts ? dense / ranks : 0;
  need.shared = buffers * sizes_.sparse + (has_parts ? 0 : dense);
  return need;
}

std::vector<Need> MemoryNeeds::of(const MemoryChoices& choices, std::size_t rows, std::size_t ranks) const {
  const auto count = static_cast<double>(ranks);
  const double owned = sizes_.sparse + sizes_.dense / (choices.exchange.sharding == Sharding::none ? 1 : count);
  const PassBytes& pass = passes_.at(choices.checkpoints_activations ? 1 : 0);
  const double logits = static_cast<double>(chunk_bytes(run_.model.network(), engine_.backend().preferences(), rows));
  const double activations = static_cast<double>(rows) * pass.row_bytes + pass.fixed_bytes + logits;
  std::vector<Need> needs{
      program(choices, count),
      weights(choices.exchange, count),
      gradients(choices.exchange, ranks),
      {.what = "the optimizer's state",
       .own = static_cast<double>(state_names_of(run_.options.optimizer).size()) * owned,
       .is_on_gpu = gpu_.has_value()},
      {.what = "activations", .own = static_cast<double>(choices.workers) * activations, .is_on_gpu = gpu_.has_value()},
      {.what = "evaluation", .own = evaluation_bytes_, .is_on_gpu = gpu_.has_value()},
      gpu_buffers(choices, rows),
      {.what = "the best weights", .own = run_.options.patience ? owned : 0},
      saving(choices, count)};

  // Starting weights are drawn a whole tensor at a time, while what follows the gradients above is still untouched.
  double untouched = 0;
  for (const Need& need : std::span(needs).subspan(3)) untouched += need.is_on_gpu ? 0 : need.own;
  if (run_.options.init.empty() || run_.options.new_head)
    needs.push_back({.what = "drawing the weights", .own = std::max(sizes_.largest_tensor - untouched, 0.0)});
  std::erase_if(needs, [](const Need& need) { return need.resident() == 0; });
  return needs;
}

}  // namespace lockstep
