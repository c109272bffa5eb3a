#include "lockstep/train.hpp"

#include <array>

#include "cluster/agree.hpp"
#include "cluster/runtime.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "train/agreement.hpp"
#include "train/data_loader.hpp"
#include "train/loop.hpp"
#include "train/option_checks.hpp"
#include "train/problem.hpp"
#include "train/reduction_check.hpp"
#include "train/saved_weights.hpp"
#include "train/settings.hpp"
#include "train/summary.hpp"
#include "train/train_on.hpp"

namespace lockstep {
namespace {

DataLoader::Loaded open_eval_data(DataLoader& loader, const Model& model, const TrainOptions& options) {
  DataSource source = source_for(options.problem, &model.description());
  source.split = Split::test;
  source.labels = options.eval_labels;
  source.labels_option = "--eval-labels";
  if (!options.eval_data.empty()) {
    // A bare "synthetic" follows --data, since other sizes would have another hidden rule.
    if (options.eval_data != "synthetic" || !source.data.starts_with("synthetic:")) source.data = options.eval_data;
    return loader.load(source, "--eval-data");
  }
  const bool supplied = has_test_split(options.problem.data);
  agree(model.engine().job(), "copies of --data", std::array{Fact{"the test set", supplied ? "there" : "missing"}},
        "Copy the whole folder to every host.");
  return supplied ? loader.load(source, "--data") : DataLoader::Loaded();
}

const ModelDescription* or_null(const std::optional<ModelDescription>& saved) { return saved ? &*saved : nullptr; }

}  // namespace

Result train(Job& job, const TrainOptions& options) { return train_on(nullptr, job, options); }

Result train_on(std::unique_ptr<Backend> backend, Job& job, const TrainOptions& options) {
  if (!options.out.empty()) job.runtime().activity().stop_on_sigterm();
  check_options(options);
  agree_on_options(job, options);
  Engine engine(job, compute_for(options.problem, options.compute), std::move(backend));
  summarize_ranks(engine);
  check_transport(engine);

  std::optional<SavedWeights> init;
  if (!options.init.empty()) init.emplace(engine, options.init);
  const std::optional<ModelDescription> saved = init ? init->description() : std::nullopt;
  DataLoader loader(engine);
  auto [data, data_hash] = loader.load(source_for(options.problem, or_null(saved)), "--data");
  summarize_data(job, "data", *data);
  TrainingProblem problem = settle_training(options, saved, std::move(data), engine.memory(), job);
  Model model(engine, std::move(problem.model), options.problem.extensions);
  const Samples samples(std::move(problem.data.training), model.description(), engine.memory(), job);

  std::optional<Samples> eval_samples;
  std::optional<std::uint64_t> eval_data_hash;
  if (problem.data.held_out) {
    eval_samples.emplace(std::move(problem.data.held_out), model.description(), engine.memory(), job);
    job.note(fmt::format("holding out {} for evaluation, and training on {}",
                         format_count(eval_samples->total_rows(), "row"), format_count(samples.total_rows())));
  } else if (auto [eval_data, hash] = open_eval_data(loader, model, options); eval_data) {
    eval_data_hash = hash;
    summarize_data(job, "evaluation data", *eval_data);
    eval_samples.emplace(std::move(eval_data), model.description(), engine.memory(), job);
  }

  Loop loop(model, samples, eval_samples ? &*eval_samples : nullptr, options);
  Settled settled{model.description(), data_hash, {}, loop.total_steps(), loop.plan().is_sharded() ? job.size() : 1,
                  eval_data_hash};
  if (init) {
    model.set_weights(init->read(model.network()));
    init.reset();
    settled.init_hash = model.verify_weights();
  } else if (options.optimizer.kind == OptimizerKind::ftrl && model.network().stages().size() == 1) {
    // So that a feature which no row has keeps no weight.
    model.set_weights(std::vector<float>(model.network().flat_size()));
  } else {
    model.set_random_weights(options.seed);
  }
  summarize_model(model);
  if (options.dry_run) summarize_encoding(model, samples);
  summarize_training(model, loop, options);
  if (options.dry_run) return {.ranks = job.size()};

  return loop.run(*open_run_record(model, loop.optimizer(), loop.best_weights(), options, settings_of(options, settled),
                                   loop.total_steps()));
}

Result evaluate(Job& job, const EvalOptions& options) {
  check_options(options);
  agree_on_options(job, options);
  Engine engine(job, compute_for(options.problem, options.compute));
  summarize_ranks(engine);

  const SavedWeights saved(engine, options.weights);
  saved.require_layers(options.problem);
  DataSource source = source_for(options.problem, or_null(saved.description()));
  source.split = Split::test;
  DataLoader loader(engine);
  std::unique_ptr<Dataset> data = loader.load(source, "--data").data;
  summarize_data(job, "data", *data);
  Model model(engine, settle_model(options.problem, saved.description(), *data, job), options.problem.extensions);
  const Samples samples(std::move(data), model.description(), engine.memory(), job);
  model.set_weights(saved.read(model.network()));
  summarize_model(model);

  Result result{.ranks = job.size(), .weights_hash = model.verify_weights()};
  result.eval = Evaluator(model, samples).run();
  job.note("evaluation: " + describe(*result.eval));
  note_classes(job, *result.eval);
  return result;
}

}  // namespace lockstep
