#include "infer/applied_model.hpp"

#include "core/error.hpp"
#include "engine/option_checks.hpp"
#include "engine/saved_weights.hpp"
#include "engine/summary.hpp"
#include "engine/warnings.hpp"

namespace lockstep {

AppliedModel::AppliedModel(Job& job, const EvalOptions& options, Samples::Labels labels,
                           std::vector<std::string> kept_columns) {
  const SavedWeights saved(job, options.weights, options.base);
  const ModelOutline outline = saved.outline(options.problem);
  if (!outline.spec)
    refuse("{} does not say which layers it has, since lockstep did not write it; add --model", options.weights);
  if (outline.text && labels == Samples::Labels::unused)
    refuse("{} holds a language model; for its answers, give an --output that ends in .jsonl", options.weights);
  engine_.emplace(job, compute_for(job, options.problem, outline, options.compute));
  summarize_ranks(*engine_);

  DataSource source = source_for(options.problem, outline);
  source.features = outline.features;
  source.is_for_training = false;
  source.split = Split::test;
  source.lists_by_legacy_rules = source.is_legacy();
  source.needs_labels = labels == Samples::Labels::used;
  if (!source.needs_labels) source.labels.clear();
  source.kept_columns = std::move(kept_columns);
  std::unique_ptr<Dataset> data = loader_.emplace(*engine_).load(source, "--data").data;
  summarize_data(job, "data", *data);

  BuildOptions build = options_for_inference(saved.stored_types());
  build.is_packed = data->schema().holds_conversations;
  model_.emplace(*engine_, resolve_applied_model(options.problem, outline, *data, job), options.problem.extensions,
                 std::move(build));
  samples_.emplace(std::move(data), *model_, labels);
  model_->allocate();
  saved.give_to(*model_);
  summarize_model(*model_);
  check_pixel_scale(*model_, *samples_, options.problem, /*inherits_scale=*/outline.saved != nullptr);
}

}  // namespace lockstep
