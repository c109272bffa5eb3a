#include "engine/problem.hpp"

#include "core/error.hpp"
#include "data/classes.hpp"
#include "data/table/cells.hpp"
#include "data/text/text_dataset.hpp"
#include "engine/model.hpp"
#include "engine/option_checks.hpp"
#include "models/model_spec.hpp"

namespace lockstep {
namespace {

// Labels without names count the model's classes from 0, which would mislead where the names are other numbers.
void check_labels_can_be_places(const std::vector<std::string>& names, const Schema& schema) {
  if (!std::ranges::all_of(names, [](const std::string& name) { return number_in(name).has_value(); })) return;
  for (std::size_t place = 0; place < names.size(); ++place) {
    if (number_in(names[place]) == static_cast<double>(place)) continue;
    refuse(
        "the labels of {} could be the model's classes, {}, or their places from 0; give the data in folders of those "
        "names",
        schema.name, format_list(names, 12));
  }
}

/// Empty unless building the model is the only way to know it.
std::optional<Shape> output_shape_of(const ProblemOptions& options, const ModelOutline& outline, const Schema& schema,
                                     Monitor& monitor) {
  if (!outline.spec || (outline.spec->custom.empty() && !outline.spec->gives_images())) return {};
  const ModelDescription model{
      outline.spec->text(), schema.features, {.outputs = outline.spec->outputs().value_or(1)}, {}, schema.encoding};
  return find_end(model, options.extensions, monitor).output;
}

// transformers would take a classifier with one output for a regression.
Loss requested_loss(const ProblemOptions& options, const ModelOutline& outline, const Schema& schema) {
  const bool has_two_classes = schema.encoding.class_names.size() == 2 || schema.declared_classes == 2;
  return options.loss == Loss::automatic && has_two_classes && outline.spec && outline.spec->is_vision_transformer()
             ? Loss::ce
             : options.loss;
}

Task resolve_task(const ProblemOptions& options, const ModelOutline& outline, std::optional<Shape> shape,
                  const Dataset& data, Monitor& monitor) {
  std::optional<std::size_t> outputs = shape ? std::optional(shape->channels) : outline.outputs;
  if (outline.spec && outline.spec->outputs()) outputs = outline.spec->outputs();
  const Task* const saved = outline.saved != nullptr && !outline.has_new_head ? &outline.saved->task : nullptr;
  if (saved != nullptr && saved->outputs == outputs &&
      (options.loss == Loss::automatic || options.loss == saved->loss)) {
    const std::size_t names = data.schema().encoding.class_names.size();
    if (names == 0 && data.schema().label_columns > 0)
      check_labels_can_be_places(outline.saved->encoding.class_names, data.schema());
    if (names == 0 || names == saved->class_count()) return *saved;
    refuse("{} has {}, and the weights have {}{}; to train on those, add --new-head", data.schema().name,
           format_count(names, "class"), format_count(saved->outputs, "output"),
           saved->class_count() == 0 ? " that are not one class each" : "");
  }
  if (outputs && data.schema().label_columns == 0) {
    if (options.loss == Loss::automatic)
      refuse("without labels, the outputs' meaning is unknown; add --loss ce, bce or mse");
    if (options.loss == Loss::ce && *outputs < 2) refuse("--loss ce takes 2 outputs or more; one goes with bce or mse");
    return {options.loss, *outputs};
  }
  if (data.schema().label_columns == 0)
    refuse("the weights have no tensor {}.weight, which would show their outputs; check --model", outline.spec->head());
  if (shape && shape->pixels() > 1) return infer_shaped_task(data, options.loss, *shape, monitor);
  return infer_task(data, outputs == 1 ? options.loss : requested_loss(options, outline, data.schema()), outputs,
                    monitor);
}

// A checkpoint's --model has a width for the classes that were found, which does not say what they are.
bool has_the_task_of(const ModelDescription* resumed, const ProblemOptions& options, const ModelOutline& outline) {
  return resumed != nullptr && outline.spec && outline.spec->outputs() == resumed->task.outputs &&
         options.loss == resumed->task.loss;
}

// A new model has as many positions as its context.
ModelDescription resolve_language_model(const ModelOutline& outline, const Schema& schema) {
  ModelSpec model = outline.spec->with_outputs(schema.declared_classes);
  TransformerSpec& spec = model.transformer.value();
  if (!spec.has("positions") && outline.saved == nullptr) spec.set("positions", static_cast<double>(schema.features));
  return {model.text(), schema.features, {Loss::ce, schema.declared_classes}, {}, schema.encoding, outline.adapter()};
}

// All but the normalisation.
ModelDescription resolve_model(const ProblemOptions& options, const ModelOutline& outline,
                               const ModelDescription* resumed, const Dataset& data, Monitor& monitor) {
  const std::optional<Shape> shape = output_shape_of(options, outline, data.schema(), monitor);
  Task task =
      has_the_task_of(resumed, options, outline) ? resumed->task : resolve_task(options, outline, shape, data, monitor);
  task.height = shape.value_or(Shape()).height;
  task.width = shape.value_or(Shape()).width;
  Encoding encoding = data.schema().encoding;
  const ModelDescription* const saved = outline.saved;
  if (saved != nullptr && data.schema().label_columns == 0) {
    encoding.class_names = saved->encoding.class_names;
    encoding.padded_labels = saved->encoding.padded_labels;
    encoding.several_labels = saved->encoding.several_labels;
  }
  if (!options.positive_class.empty())
    task.positive_class = find_positive_class(options.positive_class, task, encoding);
  const ModelSpec model = outline.spec.value_or(default_model(encoding.sparse)).with_outputs(task.outputs);
  const bool keeps_features = saved != nullptr && !encoding.image.shape.is_image();
  return {model.text(), keeps_features ? saved->features : data.schema().features, task, {}, encoding};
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
  const Shape image = schema.encoding.image.shape;
  if (kind == Normalize::standard && image.is_image() && saved->normalization.mean.size() != image.channels)
    refuse("the model standardises {}, and the images of {} have {}",
           format_count(saved->normalization.mean.size(), saved->input().is_image() ? "channel" : "feature"),
           schema.name, format_count(image.channels, "channel"));
  return saved->normalization;
}

Normalization training_normalization(Normalize requested, const ModelDescription* init, const ModelDescription* resumed,
                                     const Dataset& data, Monitor& monitor) {
  if (auto saved = saved_normalization(requested, init, data.schema())) return *saved;
  const Normalize kind = resolve_normalize(requested, data.schema());
  if (auto saved = saved_normalization(kind, resumed, data.schema())) return *saved;
  return fit_normalization(kind, data, monitor);
}

}  // namespace

ModelOutline outline_of(Job& job, const ProblemOptions& options) {
  return with_text_setup(job, options,
                         {options.model.empty() ? std::nullopt : std::optional(parse_model(options.model))}, {});
}

ModelOutline with_text_setup(Job& job, const ProblemOptions& options, ModelOutline outline, const ModelPlace& weights) {
  const bool is_language_model = outline.spec && outline.spec->is_language_model();
  check_fits_kind(options, is_language_model);
  if (is_language_model) outline.text = set_up_text(job, options, outline, weights);
  return outline;
}

DataSource source_for(const ProblemOptions& options, const ModelOutline& model) {
  DataSource source{
      .data = options.data, .labels = options.labels, .read = options.read, .extensions = &options.extensions};
  source.text = model.text ? &model.text->source : nullptr;
  source.has_new_labels = model.has_new_head;
  source.has_foreign_weights = model.is_foreign;
  source.wants_images = model.spec && model.spec->takes_images();
  source.takes_any_size = model.spec && model.spec->takes_any_size();
  source.stretches_images = model.spec && model.spec->is_vision_transformer();
  if (model.saved == nullptr) return source;
  source.encoding = &model.saved->encoding;
  source.features = model.saved->features;
  source.wants_images = model.saved->input().is_image();
  return source;
}

ModelDescription resolve_applied_model(const ProblemOptions& options, const ModelOutline& outline, const Dataset& data,
                                       Monitor& monitor) {
  if (outline.text) return resolve_language_model(outline, data.schema());
  ModelDescription model = resolve_model(options, outline, nullptr, data, monitor);
  model.adapter = outline.adapter();
  if (auto normalization = saved_normalization(options.normalize, outline.saved, data.schema())) {
    model.normalization = std::move(*normalization);
  } else if (options.normalize == Normalize::standard) {
    refuse(
        "--normalize standard needs the means and deviations of the training data, which the weights do not hold; "
        "scale {} as that was scaled, and leave the option out",
        data.schema().name);
  } else if (const Normalize kind = resolve_normalize(options.normalize, data.schema()); kind != Normalize::standard) {
    model.normalization.kind = kind;
  }
  return model;
}

TrainingProblem resolve_training(const TrainOptions& options, const ModelOutline& outline,
                                 const ModelDescription* resumed, std::unique_ptr<Dataset> data, MemoryBudget& memory,
                                 Job& job) {
  if (const TextDataset* const text = data->text()) {
    ModelDescription model = resolve_language_model(outline, text->schema());
    return {std::move(model),
            options.eval_split != 0 ? text->hold_out_end(options.eval_split) : SplitData{std::move(data)}};
  }
  SplitRule rule{options.eval_split, options.seed,
                 data->schema().group->is_sharded() ? static_cast<std::size_t>(job.rank()) : 0};
  if (data->schema().holds_conversations) {
    ModelDescription model = resolve_language_model(outline, data->schema());
    return {std::move(model),
            rule.share != 0 ? hold_out(std::move(data), {}, rule, memory, job) : SplitData{std::move(data)}};
  }
  // A checkpoint holds no vocabulary, so that is worked out again, to the same result.
  const bool adopts = resumed != nullptr && data->schema().encoding.embedded_columns() == 0;
  if (adopts) data->adopt_encoding(resumed->encoding, job);
  ModelDescription model = resolve_model(options.problem, outline, resumed, *data, job);
  SplitData parts{std::move(data)};
  if (options.eval_split != 0) {
    rule.fits_encoding = !adopts && (outline.saved == nullptr || outline.saved->encoding.columns.empty());
    parts = hold_out(std::move(parts.training), model.task, rule, memory, job);
    for (const std::string& note : parts.notes) job.note(note);
    model.encoding = parts.training->schema().encoding;
    if (outline.saved == nullptr) model.features = parts.training->schema().features;
  }
  model.normalization = training_normalization(options.problem.normalize, outline.saved, resumed, *parts.training, job);
  return {std::move(model), std::move(parts)};
}

}  // namespace lockstep
