#include "train/settings.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "options/declarations.hpp"

namespace lockstep {
namespace {

Settings stored_options(const TrainOptions& options) {
  const std::vector<OptionValue> defaults = values_to_match(TrainOptions());
  Settings settings;
  for (auto default_value = defaults.begin(); const OptionValue& value : values_to_match(options)) {
    const bool is_default = value.text == (default_value++)->text;
    if (value.match == Match::checkpoints_always || (value.match == Match::checkpoints && !is_default))
      settings[value.name] = value.text;
  }
  return settings;
}

}  // namespace

std::string setting_in(const Checkpoint& checkpoint, const char* name) {
  return checkpoint.settings().contains(name) ? checkpoint.settings().at(name) : "";
}

Settings settings_of(const TrainOptions& options, const ResolvedRun& resolved) {
  const ModelDescription& model = resolved.model.description();
  Settings settings = stored_options(options);
  settings["--model"] = model.layers;
  settings["--loss"] = name_in(kLossNames, model.task.loss);
  settings["--normalize"] = name_in(kNormalizeNames, model.normalization.kind);
  settings[kDataSetting] = format_hash(resolved.data_hash);
  if (model.adapter) {
    settings["--lora"] = fmt::to_string(model.adapter->lora.rank);
    settings["--lora-dropout"] = fmt::to_string(model.adapter->lora.dropout);
    settings["--lora-targets"] = fmt::to_string(fmt::join(lora_targets_of(resolved.model.network()), ","));
  }
  if (resolved.shards > 1) settings["the number of shards, and so of ranks,"] = fmt::to_string(resolved.shards);
  if (options.patience && options.eval_every_steps)
    settings["--eval-every"] = fmt::to_string(*options.eval_every_steps);
  if (options.patience && resolved.eval_data_hash)
    settings["the hash of the evaluation data"] = format_hash(*resolved.eval_data_hash);
  if (options.compute.reproducible && options.micro_batch_size)
    settings["--micro-batch-size"] = fmt::to_string(*options.micro_batch_size);
  if (!resolved.init_hash.empty()) settings[kInitSetting] = resolved.init_hash;
  if (options.optimizer.schedule != ScheduleKind::constant) {
    settings["the schedule's length in steps, from --epochs or --steps,"] = fmt::to_string(resolved.total_steps);
  }
  return settings;
}

}  // namespace lockstep
