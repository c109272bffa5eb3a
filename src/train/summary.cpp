#include "train/summary.hpp"

#include <fmt/core.h>

#include "cluster/runtime.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

std::string describe_task(const Task& task, const std::vector<std::string>& names) {
  if (task.loss == Loss::ce && !names.empty()) return fmt::format("{} classes: {}", names.size(), format_list(names));
  if (names.size() == 2) return fmt::format("label {} against {}", names[1], names[0]);
  if (task.loss == Loss::ce) return format_count(task.outputs) + " classes";
  if (task.classes.size() == 2) return fmt::format("label {} against {}", task.classes[1], task.classes[0]);
  return format_count(task.outputs, "output");
}

std::string describe_optimizer(const OptimizerOptions& options) {
  std::string text = fmt::format("{}, lr {} ({})", name_in(kOptimizerNames, options.kind), options.learning_rate,
                                 name_in(kScheduleNames, options.schedule));
  if (options.warmup_steps > 0) text += fmt::format(", warm-up of {}", format_count(options.warmup_steps, "step"));
  if (options.momentum > 0) text += fmt::format(", momentum {}", options.momentum);
  if (weight_decay_of(options) > 0) text += fmt::format(", weight decay {}", weight_decay_of(options));
  if (options.l1 > 0) text += fmt::format(", l1 {}", options.l1);
  if (options.l2 > 0) text += fmt::format(", l2 {}", options.l2);
  if (options.clip_norm) text += fmt::format(", clipped to norm {}", *options.clip_norm);
  return text;
}

std::string describe_batch(const BatchPlan& plan, std::size_t ranks) {
  const std::size_t rows = plan.batch(0).places.size();
  if (plan.is_sharded()) return format_count(rows) + " in all, drawn from the shards in proportion";
  const std::string per_rank = rows % ranks == 0 ? format_count(rows / ranks)
                                                 : format_count(rows / ranks) + " or " + format_count(rows / ranks + 1);
  return fmt::format("{} in all, {} per rank", format_count(rows), per_rank);
}

}  // namespace

void summarize_ranks(const Engine& engine) {
  Job& job = engine.job();
  std::vector<std::string> names;
  for (const Host& host : job.runtime().layout().hosts) names.push_back(host.name);
  job.note(fmt::format("{} on {} ({}); {}; reducing through {}", format_count(job.size(), "rank"),
                       format_count(names.size(), "host"), format_list(names), engine.backend().description(),
                       engine.collective().description()));
}

void summarize_data(const Job& job, std::string_view role, const Dataset& data) {
  const Schema& schema = data.schema();
  const std::string name = schema.group->is_sharded()
                               ? fmt::format("{} like {}", format_count(job.size(), "shard"), schema.name)
                               : schema.name;
  job.note(fmt::format("{}: {}, {} of {} ({})", role, name, format_count(total_rows(data), "row"),
                       format_count(schema.features, "feature"), schema.storage));
  for (const std::string& note : schema.notes) job.note(note);
}

void summarize_model(const Model& model) {
  const ModelDescription& description = model.description();
  const Job& job = model.engine().job();
  job.note(fmt::format("model: {}, with {}; normalisation: {}", description.layers,
                       format_count(model.network().parameter_count(), "parameter"),
                       name_in(kNormalizeNames, description.normalization.kind)));
  job.note(fmt::format("loss: {}, {}", name_in(kLossNames, description.task.loss),
                       describe_task(description.task, description.encoding.class_names)));
}

void summarize_training(const Model& model, const Loop& loop, const TrainOptions& options) {
  const Job& job = model.engine().job();
  job.note(fmt::format("optimizer: {}; {}", describe_optimizer(options.optimizer), model.exchange().description()));
  job.note(fmt::format("batch: {}; {}, {} an epoch", describe_batch(loop.plan(), job.size()),
                       format_count(loop.total_steps(), "step"), format_count(loop.plan().steps_per_epoch())));
  job.note(fmt::format("memory: about {} on this rank", format_bytes(model.engine().memory().reserved_bytes())));
}

}  // namespace lockstep
