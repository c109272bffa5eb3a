#include "train/agreement.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <vector>

#include "cluster/agree.hpp"
#include "core/text.hpp"
#include "nn/model_spec.hpp"
#include "train/settings.hpp"

namespace lockstep {
namespace {

std::string given(bool is_given) { return is_given ? "given" : "not given"; }

template <class T>
std::string text_of(const T& value) {
  return fmt::format("{}", value);
}

template <class T>
std::string text_of(const std::optional<T>& value) {
  return value ? text_of(*value) : given(false);
}

std::vector<Fact> common_facts(const ProblemOptions& problem) {
  return {{"--model", problem.model.empty() ? given(false) : parse_model(problem.model).text()},
          {"--loss", name_in(kLossNames, problem.loss)},
          {"--format", name_in(kFormatNames, problem.read.format)},
          {"--label-column", problem.read.label_column},
          {"--columns", fmt::to_string(fmt::join(problem.read.columns, ","))},
          {"--ignore-columns", fmt::to_string(fmt::join(problem.read.ignore_columns, ","))},
          {"--features", text_of(problem.read.features)},
          {"--positive-class", problem.positive_class},
          {"--normalize", name_in(kNormalizeNames, problem.normalize)}};
}

}  // namespace

void agree_on_options(Job& job, const TrainOptions& options) {
  std::vector<Fact> facts = common_facts(options.problem);
  // A setting that does not apply is left out, but all ranks must compare the same list.
  Settings settings = settings_of(options);
  for (const char* name : kOptionalSettings) settings.try_emplace(name, given(false));
  for (const auto& [name, value] : settings) facts.push_back({name, value});
  facts.insert(facts.end(), {{"--checkpoint-every", text_of(options.checkpoint_every.steps)},
                             {"--epochs", options.steps ? "replaced by --steps" : text_of(options.epochs)},
                             {"--steps", text_of(options.steps)},
                             {"--init", given(!options.init.empty())},
                             {"--eval-data", given(!options.eval_data.empty())},
                             {"--eval-every", text_of(options.eval_every_steps)},
                             {"--out", given(!options.out.empty())},
                             {"--dry-run", given(options.dry_run)}});
  agree_on_options(job, facts);
}

void agree_on_options(Job& job, const EvalOptions& options) { agree_on_options(job, common_facts(options.problem)); }

void agree_on_options(Job& job, const ComputeOptions& options) {
  agree_on_options(job, std::array{Fact{"--device", name_in(kDeviceNames, options.device)},
                                   Fact{"--precision", name_in(kPrecisionNames, options.precision)},
                                   Fact{"--collective", name_in(kTransportNames, options.collective)}});
}

std::uint64_t agree_on_data(Job& job, const Dataset& data, std::string_view option) {
  const std::string topic = fmt::format("copies of {}", option);
  constexpr std::string_view kAdvice = "Every rank must read the same samples and labels; copy them again.";
  const Schema& schema = data.schema();
  agree(job, topic,
        std::array{Fact{"the row count", format_count(data.rows())},
                   Fact{"the feature count", format_count(schema.features)},
                   Fact{"the number of label columns", format_count(schema.label_columns)}},
        kAdvice);
  const std::uint64_t hash = data.content_hash(job);
  agree(job, topic, std::array{Fact{"the hash of the contents", format_hash(hash)}}, kAdvice);
  return hash;
}

}  // namespace lockstep
