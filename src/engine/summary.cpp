#include "engine/summary.hpp"

#include <fmt/format.h>

#include <numeric>
#include <set>

#include "core/text.hpp"
#include "data/classes.hpp"
#include "optim/optimizer.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kMaxListed = 100;

std::string describe_column(const InputColumn& column) {
  if (column.vocabulary) {
    return fmt::format("{}, each with a vector of {}", format_count(column.vocabulary->size, "value"),
                       column.vocabulary->vector_width);
  }
  if (column.dates)
    return fmt::format("dates, as a trend and {}", format_count(column.dates->period_days.size(), "cycle"));
  if (!column.categories.empty())
    return fmt::format("one-hot in {}: {}", column.width, format_list(column.categories, 8));
  return format_count(column.width, column.holds_bytes ? "byte" : "number");
}

std::string describe_task(const ModelDescription& model, const Network& network) {
  const Task& task = model.task;
  if (network.has_input(kNextTokensInput)) return fmt::format("the next token, of {}", format_count(task.outputs));
  if (task.loss == Loss::ce && !model.encoding.class_names.empty()) {
    return fmt::format("{} classes: {}", task.outputs, format_list(class_names(task, model.encoding)));
  }
  if (task.loss == Loss::ce) return format_count(task.outputs) + " classes";
  if (task.classes.size() == 2) {
    const std::vector<std::string> names = class_names(task, model.encoding);
    return fmt::format("label {} against {}", names[task.positive_class], names[1 - task.positive_class]);
  }
  return format_count(task.outputs, "output");
}

std::string describe_optimizer(const OptimizerOptions& options) {
  std::string text = fmt::format("{}, lr {} ({})", name_in(kOptimizerNames, options.kind),
                                 options.learning_rate.value(), name_in(kScheduleNames, options.schedule));
  if (options.warmup_steps > 0) text += fmt::format(", warm-up of {}", format_count(options.warmup_steps, "step"));
  if (options.momentum > 0) text += fmt::format(", momentum {}", options.momentum);
  if (weight_decay_of(options) > 0) text += fmt::format(", weight decay {}", weight_decay_of(options));
  if (options.l1 > 0) text += fmt::format(", l1 {}", options.l1);
  if (options.l2 > 0) text += fmt::format(", l2 {}", options.l2);
  if (options.clip_norm) text += fmt::format(", clipped to norm {}", *options.clip_norm);
  return text;
}

std::string describe_batch(const BatchPlan& plan, std::size_t ranks, bool is_packed) {
  const std::size_t rows = plan.rows_in_full_batch();
  if (plan.is_sharded()) return format_count(rows) + " in all, drawn from the shards in proportion";
  if (is_packed) return format_count(rows) + " in all, shared out by their tokens";
  const std::string per_rank = rows % ranks == 0 ? format_count(rows / ranks)
                                                 : format_count(rows / ranks) + " or " + format_count(rows / ranks + 1);
  return fmt::format("{} in all, {} per rank", format_count(rows), per_rank);
}

void summarize_frozen(const Model& model) {
  const Network& network = model.network();
  const Job& job = model.engine().job();
  std::size_t learnt = 0;
  for (const Parameter& parameter : network.parameters()) learnt += is_learnt(parameter.role) ? parameter.size() : 0;
  if (const std::optional<AdapterDescription>& adapter = model.description().adapter) {
    const std::size_t tokens = adapter->lora.trainable_tokens.size();
    job.note(fmt::format("adapter: LoRA of rank {} and alpha {} on {}{}; its base is {}", adapter->lora.rank,
                         adapter->lora.alpha, format_list(lora_targets_of(network), 8),
                         tokens > 0 ? ", and the rows of " + format_count(tokens, "new token") : "",
                         adapter->base_path));
  }
  const std::size_t frozen_bytes = ParameterStore::frozen_bytes(network.parameters());
  if (learnt == 0 || frozen_bytes == 0) return;
  job.note(fmt::format("trainable: {}; the frozen rest takes {}", format_count(learnt, "parameter"),
                       format_bytes(static_cast<double>(frozen_bytes))));
}

}  // namespace

void summarize_ranks(const Engine& engine) {
  Job& job = engine.job();
  std::vector<std::string> names;
  for (const Host& host : engine.layout().hosts) names.push_back(host.name);
  job.note(fmt::format("{} on {} ({}); {}; reducing through {}", format_count(job.size(), "rank"),
                       format_count(names.size(), "host"), format_list(names), engine.backend().description(),
                       engine.collective().description()));
}

std::string_view noun_for_row(const Dataset& data) {
  return data.schema().holds_conversations ? "conversation" : data.text() != nullptr ? "window" : "row";
}

void summarize_data(const Job& job, std::string_view role, const Dataset& data) {
  const Schema& schema = data.schema();
  const std::string name = schema.group->is_sharded()
                               ? fmt::format("{} like {}", format_count(job.size(), "shard"), schema.name)
                               : schema.name;
  const std::string width = " of " + format_count(schema.features, data.text() != nullptr ? "token" : "feature");
  job.note(fmt::format("{}: {}, {}{} ({})", role, name, format_count(total_rows(data), noun_for_row(data)),
                       schema.holds_conversations ? "" : width, schema.storage));
  for (const std::string& note : schema.notes) job.note(note);
}

void summarize_model(const Model& model) {
  const ModelDescription& description = model.description();
  const Job& job = model.engine().job();
  job.note(fmt::format("model: {}, with {}; normalisation: {}", description.layers,
                       format_count(model.network().parameter_count(), "parameter"),
                       name_in(kNormalizeNames, description.normalization.kind)));
  summarize_frozen(model);
  const Shape output = description.task.shape();
  job.note(fmt::format(
      "loss: {}, {}{}", name_in(kLossNames, description.task.loss), describe_task(description, model.network()),
      output.pixels() == 1 ? ""
                           : " for each of " + format_count(output.pixels(), output.is_image() ? "pixel" : "token")));
}

void summarize_layers(const Model& model) {
  constexpr std::size_t kMaxLayersListed = 300;
  const Job& job = model.engine().job();
  const Network& network = model.network();
  std::size_t multiply_adds = 0;
  for (const Node& node : network.layers()) multiply_adds += node.traits.multiply_adds;
  if (model.spec().is_language_model()) {  // Its blocks are all alike, and the model's line has their sizes.
    return job.note(fmt::format("layers: {} in {}, with {} for each token", format_count(network.layers().size()),
                                format_count(network.blocks(), "block"),
                                format_count(multiply_adds / network.tokens_per_sample(), "multiply-add")));
  }
  job.note(fmt::format("layers: from {}, with {} for each sample", network.sample_shape().text(),
                       format_count(multiply_adds, "multiply-add")));
  std::set<ParameterId> counted;  // A tied head has the embedding's.
  for (const Node& node : network.layers().first(std::min(network.layers().size(), kMaxLayersListed))) {
    std::size_t count = 0;
    for (const ParameterId id : node.parameters) {
      const Parameter& parameter = network.parameters()[id];
      if (!parameter.is_buffer && counted.insert(id).second) count += parameter.size();
    }
    job.note(fmt::format("  {}{}: gives {}; {}{}; {}", node.name, node.wiring.after == Fused::relu ? " and relu" : "",
                         node.shape.text(), format_count(count, "parameter"),
                         count > 0 && !node.wiring.learns ? ", frozen" : "",
                         format_count(node.traits.multiply_adds, "multiply-add")));
  }
  if (network.layers().size() > kMaxLayersListed)
    job.note(fmt::format("  and {} more", format_count(network.layers().size() - kMaxLayersListed)));
}

void summarize_encoding(const Model& model, const Samples& samples) {
  const Job& job = model.engine().job();
  const ModelDescription& description = model.description();
  const Encoding& encoding = description.encoding;
  const Schema& schema = samples.data().schema();
  if (samples.target_columns() == 0) return;
  const std::string columns = format_list(encoding.label_columns(), kMaxListed);
  job.note("label: " + (columns.empty() ? "from " + schema.labels_name : "column " + columns));

  const std::vector<std::string> names = class_names(description.task, encoding);
  const std::vector<std::uint64_t> counts = samples.class_counts(description.task);
  for (std::size_t i = 0; i < std::min(counts.size(), kMaxListed); ++i) {
    job.note(fmt::format("  class {}: {} ({:.1f}%)", names[i],
                         format_count(counts[i], description.task.positions() > 1 ? "label" : "row"),
                         100 * static_cast<double>(counts[i]) / std::accumulate(counts.begin(), counts.end(), 0.0)));
  }
  if (counts.size() > kMaxListed) job.note(fmt::format("  and {} more", format_count(counts.size() - kMaxListed)));

  if (encoding.columns.empty()) return;
  job.note(fmt::format("columns: {}, as {}", format_count(encoding.columns.size()),
                       format_count(description.features, "feature")));
  for (std::size_t i = 0; i < std::min(encoding.columns.size(), kMaxListed); ++i) {
    job.note(fmt::format("  {}: {}", encoding.columns[i].name, describe_column(encoding.columns[i])));
  }
  if (encoding.columns.size() > kMaxListed)
    job.note(fmt::format("  and {} more", format_count(encoding.columns.size() - kMaxListed)));
}

void show_conversation(const Job& job, const Dataset& data, const Tokenizer& tokenizer) {
  constexpr std::size_t kMaxRuns = 6;
  constexpr std::size_t kMaxBytesOfARun = 420;
  if (data.rows() == 0) return;
  std::vector<std::pair<bool, std::string>> runs;
  for (const FlaggedToken token : data.conversation(0).sequence(0)) {
    if (runs.empty() || runs.back().first != (token.is_trained != 0)) runs.emplace_back(token.is_trained != 0, "");
    const std::string spelling = token.id < tokenizer.spellings.size() ? tokenizer.spellings[token.id] : "";
    for (const char byte : spelling) runs.back().second += byte == '\n' ? "\\n" : std::string(1, byte);
  }
  job.note("the first conversation, as the model sees it:");
  for (const auto& [is_trained, text] : std::span(runs).first(std::min(runs.size(), kMaxRuns)))
    job.note(fmt::format("  {} | {}", is_trained ? "TRAINED" : "context", printable(text, kMaxBytesOfARun)));
  if (runs.size() > kMaxRuns)
    job.note(fmt::format("  and {} more", format_count((runs.size() - kMaxRuns) / 2, "answer")));
}

void summarize_training(const Model& model, const BatchPlan& plan, std::uint64_t total_steps,
                        const ExchangeOptions& exchange, const TrainOptions& options) {
  const Job& job = model.engine().job();
  const Network& network = model.network();
  job.note(fmt::format("optimizer: {}; {}", describe_optimizer(options.optimizer), exchange.description(network)));
  job.note(fmt::format("batch: {}; {}, {} an epoch",
                       describe_batch(plan, options.plan_ranks.value_or(job.size()), network.is_packed()),
                       format_count(total_steps, "step"), format_count(plan.steps_per_epoch())));
}

}  // namespace lockstep
