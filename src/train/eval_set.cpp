#include "train/eval_set.hpp"

#include <array>

#include "cluster/agree.hpp"
#include "core/error.hpp"
#include "data/open_dataset.hpp"
#include "engine/summary.hpp"

namespace lockstep {
namespace {

DataLoader::Loaded open_eval_data(DataLoader& loader, const Model& model, ModelOutline outline,
                                  const TrainOptions& options) {
  if (outline.text) outline.text->source.vocabulary = model.description().task.outputs;
  DataSource source = source_for(options.problem, {.saved = &model.description()});
  source.text = outline.text ? &outline.text->source : nullptr;
  source.split = Split::test;
  source.is_for_training = false;
  source.lists_all_faults = options.dry_run;
  source.labels = options.eval_labels;
  source.labels_option = "--eval-labels";
  if (!options.eval_data.empty()) {
    // A bare "synthetic" follows --data, since other sizes would have another hidden rule.
    if (options.eval_data != "synthetic" || !source.data.starts_with("synthetic:")) source.data = options.eval_data;
    return loader.load(source, "--eval-data");
  }
  const bool supplied = has_test_split(options.problem.data, loader.lists_by_legacy_rules(), model.engine().job());
  agree(model.engine().job(), "copies of --data", std::array{Fact{"the test set", supplied ? "there" : "missing"}},
        "Copy the whole folder to every host.");
  return supplied ? loader.load(source, "--data") : DataLoader::Loaded();
}

}  // namespace

EvalSet find_eval_set(DataLoader& loader, const Model& model, const ModelOutline& outline, const Samples& training,
                      std::unique_ptr<Dataset> held_out, const TrainOptions& options) {
  Job& job = model.engine().job();
  const auto samples_of = [&](std::unique_ptr<Dataset> data) {
    return std::make_unique<Samples>(std::move(data), model);
  };
  if (held_out) {
    job.note(fmt::format("holding out {} for evaluation, and training on {}",
                         format_count(total_rows(*held_out), noun_for_row(*held_out)),
                         format_count(training.total_rows())));
    return {samples_of(std::move(held_out))};
  }
  auto [data, hash] = open_eval_data(loader, model, outline, options);
  if (!data) return {};
  summarize_data(job, "evaluation data", *data);
  return {samples_of(std::move(data)), hash};
}

}  // namespace lockstep
