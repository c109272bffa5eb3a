#include "train/defaults.hpp"

#include "checkpoint/transformers_files.hpp"
#include "core/error.hpp"
#include "options/declarations.hpp"

namespace lockstep {
namespace {

OptionValues options_off_their_defaults(const TrainOptions& options) {
  const Settings defaults = options_to_keep({});
  OptionValues given;
  for (const auto& [name, value] : options_to_keep(options)) {
    if (!defaults.contains(name) || defaults.at(name) != value) given[name.substr(2)] = value;
  }
  if (options.optimizer.learning_rate.is_set()) given["lr"];
  if (options.batch_size.is_set()) given["batch-size"];
  if (options.epochs.is_set()) given["epochs"];
  return given;
}

}  // namespace

Settings options_to_keep(TrainOptions options) {
  OptionTable table;
  declare(table, options);
  Settings kept;
  for (const Option& option : table.options()) {
    if (option.is_kept_on_resume && option.get() != kNotGiven) kept["--" + option.long_name()] = option.get();
  }
  return kept;
}

// Where a checkpoint lacks an option, the field's initial value stands. So none of those may change, unless the old one
// is filled in here.
void take_checkpoint_options(TrainOptions& options, const Checkpoint& checkpoint,
                             const std::optional<OptionValues>& given) {
  const OptionValues own = given ? *given : options_off_their_defaults(options);
  const Settings& stored = checkpoint.options().empty() ? checkpoint.settings() : checkpoint.options();
  OptionTable table;
  declare(table, options);
  for (const Option& option : table.options()) {
    const auto value = stored.find("--" + option.long_name());
    if (value == stored.end() || !option.is_kept_on_resume || option.is_overridden_by(own)) continue;
    option.set(option.value_name.empty() ? "true" : value->second,
               fmt::format("{} in {}", value->first, checkpoint.name()));
  }
  if (const std::size_t context = checkpoint.model().encoding.text.context;
      context > 0 && !options.problem.read.context)
    options.problem.read.context = context;
}

void take_fine_tuning_defaults(TrainOptions& options, bool has_adapter) {
  if (options.problem.data.empty() && !options.plan_ranks)
    refuse("--data is missing; give the data on which to fine-tune {}, or --data synthetic", options.init);
  if (!options.optimizer.learning_rate.is_set()) options.optimizer.learning_rate = has_adapter ? 2e-4 : 2e-5;
  if (!options.epochs.is_set()) options.epochs = 3;
  if (!options.batch_size.is_set()) options.batch_size = 8;
  if (!options.optimizer.clip_norm) options.optimizer.clip_norm = 1;
  if (!options.problem.data.empty()) return;
  // A plan without data gets enough for one whole batch.
  constexpr std::uint64_t kMaxSamples = 1 << 13;
  constexpr std::uint64_t kMaxTokens = 1 << 26;
  const std::uint64_t context =
      std::min<std::uint64_t>(options.problem.read.context.value_or(kMaxDefaultContext), kMaxTokens);
  const std::uint64_t tokens = std::min(std::min(options.batch_size.value(), kMaxSamples) * context, kMaxTokens);
  options.problem.data = fmt::format("synthetic:tokens={}", tokens + 1);
}

}  // namespace lockstep
