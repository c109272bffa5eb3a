#include "train/problem.hpp"

#include "core/error.hpp"
#include "data/classes.hpp"
#include "nn/model_spec.hpp"

namespace lockstep {
namespace {

Task settle_task(const ProblemOptions& options, const std::optional<ModelDescription>& saved,
                 const std::optional<ModelSpec>& model, const Dataset& data, Monitor& monitor) {
  const bool same_outputs = saved && model && saved->task.outputs == model->outputs();
  if (same_outputs && (options.loss == Loss::automatic || options.loss == saved->task.loss)) return saved->task;
  if (model && data.schema().label_columns == 0) {
    if (options.loss == Loss::automatic)
      refuse("without labels, the outputs' meaning is unknown; add --loss ce, bce or mse");
    if (options.loss == Loss::ce && model->outputs() < 2)
      refuse("--loss ce takes 2 outputs or more; one goes with bce or mse");
    return {options.loss, model->outputs()};
  }
  return infer_task(data, options.loss, model ? std::optional(model->outputs()) : std::nullopt, monitor);
}

// Weights go with the means and deviations that they were trained on, whatever the new data's are.
Normalization settle_normalization(Normalize requested, const std::optional<ModelDescription>& saved,
                                   const Dataset& data, Monitor& monitor) {
  const Normalize kind = saved && requested == Normalize::automatic ? saved->normalization.kind : requested;
  if (kind == Normalize::standard && data.schema().encoding.sparse) {
    refuse(
        "{} would fill in the zeros of {}, which is sparse; train on values that are already scaled, with --normalize "
        "none",
        kind == requested ? "--normalize standard" : "the model's standardisation", data.schema().name);
  }
  if (saved && (requested == Normalize::automatic || requested == saved->normalization.kind)) {
    return saved->normalization;
  }
  return fit_normalization(requested, data, monitor);
}

}  // namespace

DataSource source_for(const ProblemOptions& options, const ModelDescription* model) {
  DataSource source{
      .data = options.data, .labels = options.labels, .read = options.read, .extensions = &options.extensions};
  if (model == nullptr) return source;
  source.encoding = &model->encoding;
  source.features = model->features;
  return source;
}

ModelDescription settle_model(const ProblemOptions& options, const std::optional<ModelDescription>& saved,
                              const Dataset& data, Monitor& monitor) {
  std::optional<ModelSpec> model;
  if (!options.model.empty()) {
    model = parse_model(options.model);
  } else if (saved) {
    model = parse_model(saved->layers);
  }
  Task task = settle_task(options, saved, model, data, monitor);
  Encoding encoding = data.schema().encoding;
  if (saved && data.schema().label_columns == 0) encoding.class_names = saved->encoding.class_names;
  if (!options.positive_class.empty())
    task.positive_class = find_positive_class(options.positive_class, task, encoding);
  if (!model && data.schema().encoding.sparse) model = parse_model(std::to_string(task.outputs));
  if (!model) model = default_model(task.outputs);
  check_fits_loss(*model, task.loss);
  return {model->text(), saved ? saved->features : data.schema().features, task,
          settle_normalization(options.normalize, saved, data, monitor), encoding};
}

TrainingProblem settle_training(const TrainOptions& options, const std::optional<ModelDescription>& saved,
                                std::unique_ptr<Dataset> data, MemoryBudget& memory, Job& job) {
  if (options.eval_split == 0) return {settle_model(options.problem, saved, *data, job), {std::move(data)}};
  ProblemOptions unscaled = options.problem;
  unscaled.normalize = Normalize::none;
  ModelDescription model = settle_model(unscaled, saved, *data, job);
  const std::size_t shard = data->schema().group->is_sharded() ? job.rank() : 0;
  SplitData parts = hold_out(std::move(data), model.task, {options.eval_split, options.seed, shard}, memory, job);
  model.normalization = settle_normalization(options.problem.normalize, saved, *parts.training, job);
  return {std::move(model), std::move(parts)};
}

}  // namespace lockstep
