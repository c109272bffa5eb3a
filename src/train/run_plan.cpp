#include "train/run_plan.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/error.hpp"
#include "core/text.hpp"
#include "train/settings.hpp"

namespace lockstep {
namespace {

std::uint64_t count_steps(const TrainOptions& options, const BatchPlan& plan) {
  constexpr std::uint64_t kMaxSamples = std::uint64_t{1} << 62;
  const std::uint64_t epochs = options.steps ? *options.steps / plan.steps_per_epoch() : options.epochs.value();
  if (epochs > kMaxSamples / plan.rows())
    refuse("{} is too large: a run takes at most 2^62 samples", options.steps ? "--steps" : "--epochs");
  return options.steps.value_or(plan.steps_in(epochs));
}

// The place in the data follows from the steps, by the batch size that they had.
BatchOrigin origin_with_new_batch_size(const Checkpoint& checkpoint, std::uint64_t rows, const TrainOptions& options) {
  if (options.staleness > 0)
    refuse("{} has gradients in flight, from --staleness, so its --batch-size cannot change", checkpoint.name());
  const RunPosition& position = checkpoint.position();
  BatchPlan earlier(rows, parse_count(setting_in(checkpoint, kBatchSizeSetting), checkpoint.name()), 0, false);
  earlier.start_at(position.batch_origin);
  return {position.steps, earlier.samples_before(position.steps)};
}

}  // namespace

ScheduleLength RunPlan::schedule_length(const TrainOptions& options) const {
  const BatchOrigin origin = batches.origin();
  if (options.steps || origin.steps == 0) return {total_steps};
  const double share_done =
      static_cast<double>(origin.samples) / static_cast<double>(batches.samples_before(total_steps));
  return {total_steps, origin.steps, static_cast<double>(origin.steps) / share_done};
}

RunPlan plan_run(MemoryNeeds::Run run, const Checkpoint* checkpoint) {
  constexpr double kBytesMappedAtOnce = 2 << 20;  // At most, when the kernel's cache has a file in huge pages.
  const TrainOptions& options = run.options;
  if (options.patience && run.eval_samples == nullptr)
    refuse("--patience needs data to evaluate on; add --eval-split 0.1 or --eval-data");
  BatchPlan batches(Shards(rows_by_shard(run.samples.data())), run.model.engine().job().rank(), options.batch_size,
                    options.seed, options.shuffle, run.model.network().groups());
  const bool keeps_batch_size =
      checkpoint != nullptr && setting_in(*checkpoint, kBatchSizeSetting) == fmt::to_string(options.batch_size.value());
  BatchOrigin origin;
  if (checkpoint != nullptr) {
    origin = keeps_batch_size ? checkpoint->position().batch_origin
                              : origin_with_new_batch_size(*checkpoint, batches.rows(), options);
  }
  batches.start_at(origin);
  const std::uint64_t total_steps = count_steps(options, batches);

  const auto rows_read = static_cast<double>(batches.samples_before(std::max(total_steps, origin.steps)) +
                                             (run.eval_samples == nullptr ? 0 : run.eval_samples->total_rows()));
  const double row_bytes = run.mapped_data_bytes / static_cast<double>(batches.rows());
  run.mapped_data_bytes = std::min(run.mapped_data_bytes, rows_read * (row_bytes + kBytesMappedAtOnce));
  return {batches, total_steps, choose_memory(run, keeps_batch_size ? checkpoint->micro_batch_size() : 0)};
}

}  // namespace lockstep
