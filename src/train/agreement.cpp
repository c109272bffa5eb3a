#include "train/agreement.hpp"

#include <fmt/core.h>

#include <vector>

#include "cluster/agree.hpp"
#include "core/text.hpp"
#include "nn/model_spec.hpp"
#include "optim/optimizer.hpp"

namespace lockstep {
namespace {

constexpr std::string_view kOptionsAdvice = "Give every rank the same command line.";

std::string given(bool is_given) { return is_given ? "given" : "not given"; }

template <class T>
std::string text_of(const T& value) {
  return fmt::format("{}", value);
}

template <class T>
std::string text_of(const std::optional<T>& value) {
  return value ? text_of(*value) : given(false);
}

template <class Enum, std::size_t N>
std::string text_of(Enum value, const std::array<std::string_view, N>& names) {
  return std::string(names.at(static_cast<std::size_t>(value)));
}

std::vector<Fact> common_facts(const ProblemOptions& problem) {
  return {{"--model", problem.model.empty() ? given(false) : parse_model(problem.model).text()},
          {"--loss", text_of(problem.loss, kLossNames)},
          {"--normalize", text_of(problem.normalize, kNormalizeNames)}};
}

}  // namespace

void agree_on_options(Job& job, const TrainOptions& options) {
  const OptimizerOptions& optimizer = options.optimizer;
  std::vector<Fact> facts = common_facts(options.problem);
  facts.insert(facts.end(), {{"--optimizer", text_of(optimizer.kind, kOptimizerNames)},
                             {"--lr", text_of(optimizer.learning_rate)},
                             {"--momentum", text_of(optimizer.momentum)},
                             {"--weight-decay", text_of(weight_decay_of(optimizer))},
                             {"--clip-norm", text_of(optimizer.clip_norm)},
                             {"--schedule", text_of(optimizer.schedule, kScheduleNames)},
                             {"--warmup-steps", text_of(optimizer.warmup_steps)},
                             {"--batch-size", text_of(options.batch_size)},
                             {"--epochs", options.steps ? "replaced by --steps" : text_of(options.epochs)},
                             {"--steps", text_of(options.steps)},
                             {"--seed", text_of(options.seed)},
                             {"--no-shuffle", given(!options.shuffle)},
                             {"--init", given(!options.init.empty())},
                             {"--eval-data", given(!options.eval_data.empty())},
                             {"--eval-every", text_of(options.eval_every_steps)},
                             {"--out", given(!options.out.empty())},
                             {"--dry-run", given(options.dry_run)}});
  agree(job, "options", facts, kOptionsAdvice);
}

void agree_on_options(Job& job, const EvalOptions& options) {
  agree(job, "options", common_facts(options.problem), kOptionsAdvice);
}

void agree_on_options(Job& job, const ComputeOptions& options) {
  agree(job, "options",
        std::array{Fact{"--device", text_of(options.device, kDeviceNames)},
                   Fact{"--precision", text_of(options.precision, kPrecisionNames)},
                   Fact{"--collective", text_of(options.collective, kTransportNames)}},
        kOptionsAdvice);
}

void agree_on_data(Job& job, const Dataset& data, std::string_view option) {
  const std::string topic = fmt::format("copies of {}", option);
  constexpr std::string_view kAdvice = "Every rank must read the same samples and labels; copy them again.";
  const Schema& schema = data.schema();
  agree(job, topic,
        std::array{Fact{"the row count", format_count(data.rows())},
                   Fact{"the feature count", format_count(schema.features)},
                   Fact{"the number of label columns", format_count(schema.label_columns)}},
        kAdvice);
  agree(job, topic, std::array{Fact{"the hash of the contents", format_hash(data.content_hash(job))}}, kAdvice);
}

}  // namespace lockstep
