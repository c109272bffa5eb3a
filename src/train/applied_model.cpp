#include "train/applied_model.hpp"

#include "train/option_checks.hpp"
#include "train/problem.hpp"
#include "train/saved_weights.hpp"
#include "train/summary.hpp"
#include "train/warnings.hpp"

namespace lockstep {

AppliedModel::AppliedModel(Job& job, const EvalOptions& options, Samples::Labels labels,
                           std::vector<std::string> kept_columns)
    : engine_(job, compute_for(options.problem, options.compute)), loader_(engine_) {
  summarize_ranks(engine_);
  const SavedWeights saved(engine_, options.weights);
  saved.require_layers(options.problem);

  DataSource source = source_for(options.problem, saved.description());
  source.features = saved.features();
  source.is_for_training = false;
  source.split = Split::test;
  source.needs_labels = labels == Samples::Labels::used;
  if (!source.needs_labels) source.labels.clear();
  source.kept_columns = std::move(kept_columns);
  std::unique_ptr<Dataset> data = loader_.load(source, "--data").data;
  summarize_data(job, "data", *data);

  model_.emplace(engine_, settle_applied_model(options.problem, saved.description(), *data, job),
                 options.problem.extensions);
  samples_.emplace(std::move(data), model_->description(), engine_.memory(), job, labels);
  model_->set_weights(saved.read(model_->network()));
  summarize_model(*model_);
  if (saved.description() == nullptr) warn_of_unscaled_bytes(*model_, *samples_, options.problem);
}

}  // namespace lockstep
