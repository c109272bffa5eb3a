#include "train/settings.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <algorithm>
#include <array>

#include "core/error.hpp"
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

bool may_change_midway(std::string_view setting) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"--lr", "--schedule", "--min-lr", "--warmup-steps", kLengthSetting, kBatchSizeSetting, "--micro-batch-size",
       "--clip-norm", "--weight-decay", "--patience", "--eval-every", kEvalDataSetting});
  return std::ranges::count(kNames, setting) > 0;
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
  if (options.patience && resolved.eval_data_hash) settings[kEvalDataSetting] = format_hash(*resolved.eval_data_hash);
  if (options.compute.reproducible && options.micro_batch_size)
    settings["--micro-batch-size"] = fmt::to_string(*options.micro_batch_size);
  if (!resolved.init_hash.empty()) settings[kInitSetting] = resolved.init_hash;
  if (options.optimizer.schedule != ScheduleKind::constant) {
    settings[kLengthSetting] = fmt::to_string(resolved.total_steps);
  }
  return settings;
}

void require_resumable(const Checkpoint& checkpoint, bool is_inherited, const Settings& settings,
                       std::uint64_t total_steps) {
  Settings all = settings;
  all.insert(checkpoint.settings().begin(), checkpoint.settings().end());
  std::vector<std::string> differences;
  bool all_may_change = true;
  for (const auto& entry : all) {
    // Settings that do not apply are not stored, so that a checkpoint still matches after a version adds a new one.
    const auto value_in = [&](const Settings& some) {
      return some.contains(entry.first) ? some.at(entry.first) : std::string(kNotGiven);
    };
    const auto [then, now] = std::pair(value_in(checkpoint.settings()), value_in(settings));
    if (then == now || (is_inherited && may_change_midway(entry.first))) continue;
    differences.push_back(fmt::format("{} was {} and is now {}", entry.first, then, now));
    all_may_change = all_may_change && may_change_midway(entry.first);
  }
  if (!differences.empty()) {
    refuse(
        "cannot resume from {}, since the result would change: {}. An option that is left out keeps the run's value. "
        "{}",
        checkpoint.name(), fmt::join(differences, "; "),
        all_may_change ? "To continue with the new ones, give this checkpoint as --resume-from, with another --out"
                       : "To start a new run, choose another --out, with this checkpoint as --init if wanted");
  }
  const std::uint64_t steps = checkpoint.position().steps;
  if (is_inherited && steps >= total_steps) {
    refuse("{} has done {}, and leaves none to do. --epochs and --steps count from the first run's start, so raise one",
           checkpoint.name(), format_count(steps, "step"));
  }
  if (steps > total_steps) {
    refuse("{} is past the {} that --epochs or --steps now asks for; raise that, or choose another --out",
           checkpoint.name(), format_count(total_steps, "step"));
  }
}

}  // namespace lockstep
