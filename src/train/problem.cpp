#include "train/problem.hpp"

#include "core/error.hpp"
#include "data/classes.hpp"
#include "nn/model_spec.hpp"

namespace lockstep {
namespace {

Task settle_task(const ProblemOptions& options, const ModelDescription* saved, const std::optional<ModelSpec>& model,
                 const Dataset& data, Monitor& monitor) {
  const bool same_outputs = saved != nullptr && model && saved->task.outputs == model->outputs();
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

// All but the normalisation.
ModelDescription settle_model(const ProblemOptions& options, const ModelDescription* saved, const Dataset& data,
                              Monitor& monitor) {
  std::optional<ModelSpec> model;
  if (!options.model.empty()) {
    model = parse_model(options.model);
  } else if (saved != nullptr) {
    model = parse_model(saved->layers);
  }
  Task task = settle_task(options, saved, model, data, monitor);
  Encoding encoding = data.schema().encoding;
  if (saved != nullptr && data.schema().label_columns == 0) {
    encoding.class_names = saved->encoding.class_names;
    encoding.padded_labels = saved->encoding.padded_labels;
  }
  if (!options.positive_class.empty())
    task.positive_class = find_positive_class(options.positive_class, task, encoding);
  if (!model && data.schema().encoding.sparse) model = parse_model(std::to_string(task.outputs));
  if (!model) model = default_model(task.outputs);
  check_fits_loss(*model, task.loss);
  return {model->text(), saved != nullptr ? saved->features : data.schema().features, task, {}, encoding};
}

// Weights go with the means and deviations that they were trained on, whatever the new data's are.
std::optional<Normalization> saved_normalization(Normalize requested, const ModelDescription* saved,
                                                 const Schema& schema) {
  const Normalize kind = saved != nullptr && requested == Normalize::automatic ? saved->normalization.kind : requested;
  if (kind == Normalize::standard && schema.encoding.sparse) {
    refuse(
        "{} would fill in the zeros of {}, which is sparse; train on values that are already scaled, with --normalize "
        "none",
        kind == requested ? "--normalize standard" : "the model's standardisation", schema.name);
  }
  if (saved == nullptr || kind != saved->normalization.kind) return {};
  return saved->normalization;
}

Normalization training_normalization(Normalize requested, Forebears forebears, const Dataset& data, Monitor& monitor) {
  if (auto saved = saved_normalization(requested, forebears.init, data.schema())) return *saved;
  const Normalize kind = settle_normalize(requested, data.schema());
  if (auto saved = saved_normalization(kind, forebears.resumed, data.schema())) return *saved;
  return fit_normalization(kind, data, monitor);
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

ModelDescription settle_applied_model(const ProblemOptions& options, const ModelDescription* saved, const Dataset& data,
                                      Monitor& monitor) {
  ModelDescription model = settle_model(options, saved, data, monitor);
  if (auto normalization = saved_normalization(options.normalize, saved, data.schema())) {
    model.normalization = std::move(*normalization);
  } else if (options.normalize == Normalize::standard) {
    refuse(
        "--normalize standard needs the means and deviations of the training data, which the weights do not hold; "
        "scale {} as that was scaled, and leave the option out",
        data.schema().name);
  } else if (const Normalize kind = settle_normalize(options.normalize, data.schema()); kind != Normalize::standard) {
    model.normalization.kind = kind;
  }
  return model;
}

TrainingProblem settle_training(const TrainOptions& options, Forebears forebears, std::unique_ptr<Dataset> data,
                                MemoryBudget& memory, Job& job) {
  if (forebears.resumed != nullptr) data->adopt_encoding(forebears.resumed->encoding, job);
  ModelDescription model = settle_model(options.problem, forebears.init, *data, job);
  SplitData parts{std::move(data)};
  if (options.eval_split != 0) {
    const SplitRule rule{
        .share = options.eval_split,
        .seed = options.seed,
        .shard = parts.training->schema().group->is_sharded() ? static_cast<std::size_t>(job.rank()) : 0,
        .fits_encoding =
            forebears.resumed == nullptr && (forebears.init == nullptr || forebears.init->encoding.columns.empty())};
    parts = hold_out(std::move(parts.training), model.task, rule, memory, job);
    for (const std::string& note : parts.notes) job.note(note);
    model.encoding = parts.training->schema().encoding;
    if (forebears.init == nullptr) model.features = parts.training->schema().features;
  }
  model.normalization = training_normalization(options.problem.normalize, forebears, *parts.training, job);
  return {std::move(model), std::move(parts)};
}

}  // namespace lockstep
