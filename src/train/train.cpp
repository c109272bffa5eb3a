#include "lockstep/train.hpp"

#include <functional>

#include "checkpoint/vocabulary_file.hpp"
#include "cluster/gather.hpp"
#include "cluster/joint_error.hpp"
#include "cluster/runtime.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "engine/agreement.hpp"
#include "engine/data_loader.hpp"
#include "engine/option_checks.hpp"
#include "engine/problem.hpp"
#include "engine/reduction_check.hpp"
#include "engine/saved_weights.hpp"
#include "engine/summary.hpp"
#include "engine/warnings.hpp"
#include "train/eval_set.hpp"
#include "train/loop.hpp"
#include "train/micro_batches.hpp"
#include "train/model_choices.hpp"
#include "train/settings.hpp"
#include "train/starting_weights.hpp"
#include "train/train_on.hpp"

namespace lockstep {
namespace {

// Null unless the archive has a checkpoint of this data. Any other is refused later, with all that differs.
const ModelDescription* model_to_resume(RunArchive& archive, const TrainOptions& options, std::uint64_t data_hash) {
  const Checkpoint* const checkpoint = archive.checkpoint();
  if (checkpoint == nullptr) return nullptr;
  const auto stored = checkpoint->settings().find(kDataSetting);
  if (stored != checkpoint->settings().end() && stored->second == format_hash(data_hash)) return &checkpoint->model();
  if (options.problem.data != ProblemOptions().data || !archive.folder().holds(kConfigName)) return nullptr;
  refuse("{} holds a run on other data, and --data is not given; to go on with that run, give --config {}", options.out,
         (archive.folder().path() / kConfigName).string());
}

DataSource training_source(const TrainOptions& options, const ModelOutline& outline, const Checkpoint* checkpoint) {
  DataSource source = source_for(options.problem, outline);
  if (outline.saved == nullptr && !options.augment.empty()) source.wants_images = true;
  if (checkpoint != nullptr) source.resumed = &checkpoint->model().encoding;
  return source;
}

std::vector<float> first_weights(const Model& model, const Samples& samples, const TrainOptions& options,
                                 const std::optional<SavedWeights>& init) {
  std::vector<float> weights = init && !options.new_head ? std::vector<float>(model.network().flat_size())
                                                         : starting_weights(model, samples, options);
  if (init)
    init->read(model.network(), weights, options.new_head ? parse_model(model.description().layers).head() : "");
  return weights;
}

TextFiles files_beside_weights(const Model& model, const ModelOutline& outline) {
  const ModelDescription& description = model.description();
  if (const std::optional<TextSetup>& text = outline.text)
    return transformers_files(description, text->tokenizer_files, text->source.tokenizer.get());
  if (description.encoding.embedded_columns() == 0) return {};
  return {{kVocabularyName, vocabulary_text(description.encoding, model.engine().job())}};
}

// mpirun starts a rank in its home folder, without a word, if its host lacks the working folder.
void check_working_folders(Job& job, const TrainOptions& options) {
  if (options.out.empty() || std::filesystem::path(options.out).is_absolute()) return;
  const char* const launchers = std::getenv(kFolderVariable);
  const char* const home = std::getenv("HOME");
  const std::string own = std::filesystem::current_path();
  const std::vector<std::string> folders = job.all_gather_text(own, "comparing the working folders");
  const bool was_sent_home = home != nullptr && own == home &&
                             (launchers != nullptr ? own != launchers : std::ranges::count(folders, own) < job.size());
  const std::vector<int> ranks = ranks_where(job, was_sent_home, "looking for ranks at home");
  if (ranks.empty()) return;
  throw JointError(
      FailureKind::input,
      fmt::format("{} lacks the working folder, so --out {} would land in {} there. Create that folder, or give "
                  "an absolute path.",
                  job.runtime().layout().host_of(ranks[0]).name, options.out, folders[ranks[0]]),
      ranks);
}

void introduce_run(const Model& model, const Samples& samples, const Loop& loop, std::size_t micro_batch_size,
                   const TrainOptions& options) {
  summarize_model(model);
  warn_of_labels(model, samples, options.problem);
  if (options.init.empty() || samples.data().schema().is_streamed)
    warn_of_unscaled_bytes(model, samples, options.problem);
  warn_of_norm_groups(model, loop.plan(), options);
  if (options.dry_run) {
    summarize_encoding(model, samples);
    summarize_layers(model);
  }
  summarize_training(model, loop.plan(), loop.total_steps(), micro_batch_size, options);
}

}  // namespace

Result train(Job& job, const TrainOptions& options) { return train_on(nullptr, job, options); }

Result train_on(std::unique_ptr<Backend> backend, Job& job, const TrainOptions& options) {
  std::optional<StopOnSigterm> saves_first;
  if (!options.out.empty()) saves_first.emplace(job);
  check_options(options);
  agree_on(job, options);
  check_working_folders(job, options);
  std::optional<SavedWeights> init;
  if (!options.init.empty()) init.emplace(job, options.init);
  const ModelOutline outline =
      init ? init->outline(options.problem, options.new_head) : outline_of(job, options.problem);
  Engine engine(job, compute_for(options.problem, outline, options.compute), std::move(backend));
  summarize_ranks(engine);
  check_transport(engine);

  RunArchive archive(job, options);
  DataLoader loader(engine);
  auto [data, data_hash] = loader.load(training_source(options, outline, archive.checkpoint()), "--data");
  summarize_data(job, "data", *data);
  TrainingProblem problem = settle_training(options, outline, model_to_resume(archive, options, data_hash),
                                            std::move(data), engine.memory(), job);
  Model model(engine, problem.model, options.problem.extensions, build_options_for(problem.model, options),
              {options.balance, options.staleness});
  check_model_choices(model, options);
  const Samples samples(std::move(problem.data.training), model.description(), engine.memory(), job);
  const EvalSet eval = find_eval_set(loader, model, outline, samples, std::move(problem.data.held_out), options);

  const std::size_t micro_batch_size = choose_micro_batch_size(
      model, options, archive.checkpoint() == nullptr ? 0 : archive.checkpoint()->micro_batch_size());
  Loop loop(model, samples, eval.samples.get(), options, micro_batch_size);
  model.set_weights(first_weights(model, samples, options, init));
  const Settled settled{model.description(),
                        data_hash,
                        init ? std::optional(model.verify_weights()) : std::nullopt,
                        loop.total_steps(),
                        loop.plan().is_sharded() ? job.size() : 1,
                        eval.hash};
  init.reset();

  introduce_run(model, samples, loop, micro_batch_size, options);
  if (options.dry_run) return {.ranks = job.size()};
  return loop.run(
      *open_run_record(model, {std::bind_front(&Loop::state, &loop), settings_of(options, settled), micro_batch_size},
                       files_beside_weights(model, outline), options, archive, loop.total_steps()));
}

}  // namespace lockstep
