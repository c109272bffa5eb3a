#include "train/memory_report.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "cluster/joint_error.hpp"
#include "core/text.hpp"
#include "engine/packing_feeder.hpp"

namespace lockstep {
namespace {

/// Empty if it is not worth a mention.
std::string describe_micro_batch(const ChosenMemory& memory, const Samples& samples, const TrainOptions& options) {
  if (samples.are_conversations()) {
    const std::size_t longest = rows_of_longest_sequence(samples);
    return format_count(std::max(memory.micro_batch_tokens, longest), "token");
  }
  const bool is_mentioned = options.dry_run || memory.micro_batch_size < options.batch_size;
  return is_mentioned ? format_count(memory.micro_batch_size, "sample") : "";
}

void summarize_disk(const ChosenMemory& memory, const CheckpointLayout& layout, const Job& job,
                    const TrainOptions& options) {
  const auto checkpoint = static_cast<double>(checkpoint_bytes(layout));
  const auto model = static_cast<double>(model_bytes(layout));
  const bool has_parts = memory.exchange.sharding == Sharding::full;
  job.note(fmt::format("disk: {} for the model and {} for each of {}{}", format_bytes(model), format_bytes(checkpoint),
                       format_count(options.keep, "checkpoint"),
                       has_parts ? fmt::format(", in parts of {} that lie on two disks unless all hosts share one",
                                               format_bytes(checkpoint / static_cast<double>(memory.ranks)))
                                 : ""));
}

}  // namespace

void summarize_memory(const RunPlan& plan, const Samples& samples, const CheckpointLayout& layout, const Model& model,
                      const TrainOptions& options) {
  const Job& job = model.engine().job();
  const ChosenMemory& memory = plan.memory;
  const std::string whose =
      options.plan_ranks
          ? fmt::format("each of {}, {} to a host", format_count(memory.ranks, "rank"), model.engine().ranks_on_host())
          : "this rank";
  double shared = 0;
  std::vector<std::string> parts;
  for (const Need& need : memory.needs) {
    shared += need.is_on_gpu ? 0 : need.shared + need.visited;
    parts.push_back(fmt::format("{} {}", need.what, format_bytes(need.resident())));
  }
  if (memory.gpu_bytes > 0)
    job.note(fmt::format("memory: about {} on the GPU of {}", format_bytes(memory.gpu_bytes), whose));
  const std::string micro_batch = describe_micro_batch(memory, samples, options);
  job.note(fmt::format(
      "memory: about {} on {}{}{}", format_bytes(memory.planned_bytes), whose,
      model.engine().ranks_on_host() > 1 ? fmt::format(" ({} of it shared with others)", format_bytes(shared)) : "",
      micro_batch.empty() ? "" : ", for micro-batches of up to " + micro_batch));
  if (options.dry_run || !memory.shortage.empty()) job.note(fmt::format("  {}", fmt::join(parts, "; ")));
  if (!memory.savings.empty() && memory.shortage.empty())
    job.note("memory is short, so this run uses " + format_list(memory.savings));
  if (memory.checkpoints_activations) job.note("memory: activation checkpointing recomputes each block in backward");
  if (options.plan_ranks > options.batch_size.value())
    job.note("warning: some of those ranks would have no sample in a batch; raise --batch-size");
  if (options.dry_run) summarize_disk(memory, layout, job, options);
}

// Without a limit, nothing is known of a plan's hosts.
void require_memory(const RunPlan& plan, const Job& job, const TrainOptions& options) {
  const ChosenMemory& memory = plan.memory;
  if (memory.shortage.empty()) return;
  if (!options.plan_ranks || options.compute.memory_limit)
    throw JointError(FailureKind::input, memory.shortage, memory.short_ranks);
  job.note(fmt::format("warning: hosts like this one have {}. For others, give --memory-limit", memory.shortage));
}

MemoryUse memory_use(const Engine& engine, const ChosenMemory& memory) {
  std::array most{memory.planned_bytes, ResidentMemory::measure().peak, memory.gpu_bytes,
                  engine.backend().device_share().value_or(DeviceShare()).peak};
  engine.job().all_reduce(std::span(most), "comparing the memory", ReduceOp::max);
  const auto bytes = [&](std::size_t index) { return static_cast<std::uint64_t>(most.at(index)); };
  return {bytes(0), bytes(1), bytes(2), bytes(3)};
}

}  // namespace lockstep
