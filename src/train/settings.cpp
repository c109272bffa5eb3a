#include "train/settings.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "optim/optimizer.hpp"

namespace lockstep {

Settings settings_of(const TrainOptions& options) {
  const OptimizerOptions& optimizer = options.optimizer;
  Settings settings{{"--optimizer", name_in(kOptimizerNames, optimizer.kind)},
                    {"--lr", fmt::to_string(optimizer.learning_rate)},
                    {"--momentum", fmt::to_string(optimizer.momentum)},
                    {"--weight-decay", fmt::to_string(weight_decay_of(optimizer))},
                    {"--schedule", name_in(kScheduleNames, optimizer.schedule)},
                    {"--warmup-steps", fmt::to_string(optimizer.warmup_steps)},
                    {"--batch-size", fmt::to_string(options.batch_size)},
                    {"--seed", fmt::to_string(options.seed)},
                    {"--precision", name_in(kPrecisionNames, options.compute.precision)}};
  if (optimizer.clip_norm) settings["--clip-norm"] = fmt::to_string(*optimizer.clip_norm);
  if (optimizer.l1 != 0) settings["--l1"] = fmt::to_string(optimizer.l1);
  if (optimizer.l2 != 0) settings["--l2"] = fmt::to_string(optimizer.l2);
  if (options.class_weight != ClassWeight::none)
    settings["--class-weight"] = name_in(kClassWeightNames, options.class_weight);
  if (options.eval_split != 0) settings["--eval-split"] = fmt::to_string(options.eval_split);
  if (options.patience) settings["--patience"] = fmt::to_string(*options.patience);
  if (!options.shuffle) settings["--no-shuffle"] = "given";
  if (options.compute.reproducible) {
    settings["--reproducible"] = "given";
    settings["--pieces"] = fmt::to_string(options.compute.pieces);
  }
  return settings;
}

Settings settings_of(const TrainOptions& options, const Settled& settled) {
  Settings settings = settings_of(options);
  settings["--model"] = settled.model.layers;
  settings["--loss"] = name_in(kLossNames, settled.model.task.loss);
  settings["--normalize"] = name_in(kNormalizeNames, settled.model.normalization.kind);
  settings["the hash of --data"] = format_hash(settled.data_hash);
  if (settled.shards > 1) settings["the number of shards, and so of ranks,"] = fmt::to_string(settled.shards);
  if (options.patience && options.eval_every_steps)
    settings["--eval-every"] = fmt::to_string(*options.eval_every_steps);
  if (options.patience && settled.eval_data_hash)
    settings["the hash of the evaluation data"] = format_hash(*settled.eval_data_hash);
  if (settled.init_hash) settings["the hash of --init"] = format_hash(*settled.init_hash);
  if (options.optimizer.schedule != ScheduleKind::constant) {
    settings["the schedule's length in steps, from --epochs or --steps,"] = fmt::to_string(settled.total_steps);
  }
  return settings;
}

}  // namespace lockstep
