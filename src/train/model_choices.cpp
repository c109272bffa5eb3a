#include "train/model_choices.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

bool is_frozen_by(std::string_view word, std::string_view tensor, std::string_view head) {
  return lower_case(word) == "body" ? !lies_under(tensor, head) : lies_under(tensor, word);
}

}  // namespace

BuildOptions build_options_for(const TrainingProblem& problem, const TrainOptions& options, StoredTypes stored_types,
                               Monitor& monitor) {
  const ModelDescription& model = problem.model;
  const auto is_frozen = [&words = options.freeze, head = head_of(model, options.problem.extensions, monitor),
                          has_adapter = model.adapter.has_value()](std::string_view tensor) {
    if (has_adapter) return !tensor.starts_with(kAdapterPrefix);
    return std::ranges::any_of(words, [&](const std::string& word) { return is_frozen_by(word, tensor, head); });
  };
  return {options.norm_group,
          is_frozen,
          std::move(stored_types),
          {.smoothing = static_cast<float>(options.label_smoothing),
           .has_class_weights = options.class_weight == ClassWeight::balanced},
          /*lora=*/{},
          problem.data.training->schema().holds_conversations};
}

void check_model_choices(const Model& model, const TrainOptions& options) {
  const std::span<const Parameter> parameters = model.network().parameters();
  for (const std::string& word : options.freeze) {
    const auto is_named = [&](const Parameter& parameter) {
      return !parameter.is_buffer && lies_under(parameter.name, word);
    };
    if (lower_case(word) == "body" || std::ranges::any_of(parameters, is_named)) continue;
    refuse("--freeze has '{}', under which no tensor lies; give body, or a name such as {} up to one of its dots", word,
           parameters.front().name);
  }
  if (std::ranges::none_of(parameters, is_learnt, &Parameter::role)) refuse("--freeze leaves nothing to train");
  if (options.label_smoothing != 0 && (model.description().task.loss != Loss::ce || options.problem.extensions.loss))
    refuse("--label-smoothing is for the built-in loss ce; add --loss ce, or leave it out");
  if (!model.network().has_input(kLabelsInput) &&
      (options.new_head || options.class_weight != ClassWeight::none || !options.eval_labels.empty()))
    refuse("a language model has no use for --new-head, --class-weight or --eval-labels; leave it out");
  if (options.new_head && head_of(model.description(), options.problem.extensions, model.engine().job()).empty())
    refuse("--new-head replaces the last linear layer or convolution, and the model has none; leave it out");
  if (!options.augment.empty() && !model.network().sample_shape().is_image())
    refuse("--augment needs images; give the shape of the rows with --input-shape, as in 1x28x28");
  if (!options.augment.empty() && model.description().task.positions() > 1)
    refuse("--augment would move the images, and not the labels of their pixels; leave it out");
}

void warn_of_norm_groups(const Model& model, const BatchPlan& plan, const TrainOptions& options) {
  const Job& job = model.engine().job();
  const NormGroups groups = model.network().groups();
  if (groups.size == 1) return;
  if (plan.rows_in_full_batch() == 1)
    job.note("warning: batch norm measures nothing in a batch of one sample; raise --batch-size, or use another norm");
  const std::size_t count = groups.count(plan.rows_in_full_batch());
  if (!plan.is_sharded() && count < static_cast<std::size_t>(job.size())) {
    job.note(
        fmt::format("warning: batch norm cuts a batch into {}, so only {} of the {} ranks have work; lower "
                    "--norm-group, or raise --batch-size",
                    format_count(count, "group"), count, job.size()));
  }
  if (options.micro_batch_size.value_or(groups.size) < std::min(groups.size, options.batch_size.value()))
    job.note(
        fmt::format("warning: a micro-batch holds a whole group of {} samples; lower --norm-group to make it smaller",
                    groups.size));
}

}  // namespace lockstep
