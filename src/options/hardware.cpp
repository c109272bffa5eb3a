// The options that fit a job to its machines.
#include "options/hardware.hpp"

#include "options/declarations.hpp"

namespace lockstep {

void declare(OptionTable& table, ComputeOptions& options) {
  using enum Match;
  table.group("Hardware");
  table.add("device", "Where to compute", options.device, kDeviceNames).must_match(ranks);
  table
      .add("precision",
           "Mixed precision: the type of the inputs of matmuls and convolutions; bf16-mixed also stores activations in "
           "bf16",
           options.precision, kPrecisionNames)
      .must_match(checkpoints_always);
  table.add("threads", "Threads in each rank (default: the rank's share of its cores)", options.threads);
  table.add("collective", "The transport of the all-reduce", options.collective, kTransportNames).must_match(ranks);
  table
      .add(
          "memory-limit", "SIZE", "The most memory for each rank, as in 2G (default: its share of the host or the GPU)",
          [&](const std::string& value, const std::string& option) {
            options.memory_limit = parse_bytes(value, option);
          },
          [&] { return options.memory_limit ? std::to_string(*options.memory_limit) : std::string(kNotGiven); })
      .keep_on_resume();
}

void declare_memory(OptionTable& table, TrainOptions& options) {
  table.group("Memory");
  table
      .add("sharding",
           "Shard the optimizer state (ZeRO-1), or with full the weights and gradients too (ZeRO-3); auto is full if "
           "nothing else fits",
           options.sharding, kShardingNames)
      .must_match(Match::ranks)
      .keep_on_resume();
  table
      .add("activation-checkpointing", "Recompute each block in backward; auto does if memory is short",
           options.activation_checkpointing, kActivationCheckpointingNames)
      .must_match(Match::ranks)
      .keep_on_resume();
  table.add_flag("dry-run", "Show the data, model, memory and disk as understood, and stop", options.dry_run)
      .must_match(Match::ranks);
  table.add("plan-ranks", "The ranks that --dry-run plans for (default: this job's)", options.plan_ranks)
      .must_match(Match::ranks);
}

Option& declare_max_shard_size(OptionTable& table, std::uint64_t& bytes) {
  return table.add(
      "max-shard-size", "SIZE", "A larger model is saved in several files (default: 5G)",
      [&](const std::string& value, const std::string& option) { bytes = parse_bytes(value, option); },
      [&] { return std::to_string(bytes); });
}

}  // namespace lockstep
