#include "lockstep/train.hpp"

#include <functional>

#include "cluster/gather.hpp"
#include "cluster/joint_error.hpp"
#include "cluster/runtime.hpp"
#include "core/error.hpp"
#include "core/stored_bytes.hpp"
#include "core/text.hpp"
#include "data/synthetic.hpp"
#include "engine/agreement.hpp"
#include "engine/data_loader.hpp"
#include "engine/model_folder.hpp"
#include "engine/option_checks.hpp"
#include "engine/problem.hpp"
#include "engine/reduction_check.hpp"
#include "engine/summary.hpp"
#include "engine/warnings.hpp"
#include "train/checkpointer.hpp"
#include "train/defaults.hpp"
#include "train/eval_set.hpp"
#include "train/loop.hpp"
#include "train/memory_report.hpp"
#include "train/model_choices.hpp"
#include "train/run_plan.hpp"
#include "train/settings.hpp"
#include "train/starting_point.hpp"
#include "train/step_estimate.hpp"
#include "train/train_call.hpp"

namespace lockstep {
namespace {

constexpr std::string_view kDefaultData = "synthetic";

// Null unless there is a checkpoint of this data. Any other is refused later, with all that differs.
const ModelDescription* model_to_resume(CheckpointManager& checkpoints, const TrainOptions& options,
                                        std::uint64_t data_hash) {
  const Checkpoint* const checkpoint = checkpoints.checkpoint();
  if (checkpoint == nullptr) return nullptr;
  if (setting_in(*checkpoint, kDataSetting) == format_hash(data_hash)) return &checkpoint->model();
  if (options.problem.data != kDefaultData || checkpoints.is_inherited() || !checkpoints.folder().holds(kConfigName))
    return nullptr;
  refuse("{} holds a run on other data than synthetic; to resume that run, give --config {}", options.out,
         (checkpoints.folder().path() / kConfigName).string());
}

DataSource training_source(const TrainOptions& options, const ModelOutline& outline, const Checkpoint* checkpoint) {
  DataSource source = source_for(options.problem, outline);
  if (outline.saved == nullptr && !options.augment.empty()) source.wants_images = true;
  source.lists_all_faults = options.dry_run;
  if (checkpoint != nullptr) source.resumed = &checkpoint->model().encoding;
  return source;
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

void preview_language_model(const Model& model, const Samples& samples, const TextSource& text, const RunPlan& plan) {
  const Job& job = model.engine().job();
  const auto batch_size = static_cast<double>(plan.batches.rows_in_full_batch());
  const double seconds =
      estimate_step_seconds(model, samples, std::max(1.0, batch_size / static_cast<double>(plan.memory.ranks)),
                            plan.memory.checkpoints_activations);
  job.note(fmt::format("time: roughly {} a step, and {} in all, by the speed of a matmul here", format_seconds(seconds),
                       format_seconds(std::min(seconds * static_cast<double>(plan.total_steps), 1e15))));
  if (samples.are_conversations()) show_conversation(job, samples.data(), *text.tokenizer);
}

void introduce_run(const Model& model, const Samples& samples, const RunPlan& plan, const TrainOptions& options) {
  summarize_model(model);
  warn_of_labels(model, samples, options.problem);
  warn_of_norm_groups(model, plan.batches, options);
  if (options.dry_run) {
    summarize_encoding(model, samples);
    summarize_layers(model);
  }
  summarize_training(model, plan.batches, plan.total_steps, plan.memory.exchange, options);
}

// A new run gives an earlier one's --patience a fresh start, and cannot compare losses on other data.
std::optional<RunPosition> position_to_resume(const CheckpointManager& checkpoints, const Settings& settings,
                                              BatchOrigin batch_origin) {
  const Checkpoint* const checkpoint = checkpoints.checkpoint();
  if (checkpoint == nullptr) return {};
  RunPosition position = checkpoint->position();
  if (!checkpoints.is_inherited()) return position;
  position.inherited_from = checkpoints.hash_of_source();
  position.batch_origin = batch_origin;
  if (std::exchange(position.stopped_early, false) && position.best) position.best->evaluations_since = 0;
  if (const auto data = settings.find(kEvalDataSetting);
      data != settings.end() && data->second != setting_in(*checkpoint, kEvalDataSetting))
    position.best.reset();
  return position;
}

/// All but the settings, which need the hash of the starting weights.
CheckpointLayout layout_for(const Model& model, const RunPlan& plan, const DataLoader& loader,
                            const TrainOptions& options) {
  return {model.description(),
          model.network().saved_parameters(),
          buffer_names(options),
          {},
          options_to_keep(options),
          loader.selections(),
          name_in(kPrecisionNames, model.engine().backend().precision()),
          plan.memory.micro_batch_size};
}

}  // namespace

Result train(Job& job, const TrainOptions& options) { return train(job, options, {}); }

Result train(Job& job, const TrainOptions& given, TrainCall call) {
  std::optional<StopOnSigterm> saves_first;
  if (!given.out.empty()) saves_first.emplace(job);
  agree_on(job, given);
  check_working_folders(job, given);
  CheckpointManager checkpoints(job, given);
  const Checkpoint* const checkpoint = checkpoints.checkpoint();

  TrainOptions options = given;
  if (checkpoint != nullptr) take_checkpoint_options(options, *checkpoint, call.given);
  if (given.problem.data.empty() && !options.problem.data.empty() && !is_synthetic(options.problem.data)) {
    job.note(fmt::format("the data of {} is {}; if that is elsewhere now, give --data", checkpoints.source(),
                         options.problem.data));
  }
  StartingPoint start(job, options, checkpoints);
  if (start.begins_fine_tuning()) take_fine_tuning_defaults(options, start.has_adapter());
  if (options.problem.data.empty()) options.problem.data = kDefaultData;
  if (options.optimizer.clip_norm == 0) options.optimizer.clip_norm.reset();
  check_options(options);

  const ModelOutline outline = start.outline();
  Engine engine(job, compute_for(job, options.problem, outline, options.compute), std::move(call.backend));
  summarize_ranks(engine);
  check_transport(engine);

  const std::uint64_t mapped_before = StoredBytes::mapped_bytes();
  DataLoader loader(engine, checkpoint != nullptr ? checkpoint->files() : FileSelections());
  if (!options.out.empty() || checkpoint != nullptr) loader.keep_to_files(checkpoints.file_lists());
  DataLoader::Loaded loaded = loader.load(training_source(options, outline, checkpoint), "--data");
  summarize_data(job, "data", *loaded.data);
  TrainingProblem problem = resolve_training(options, outline, model_to_resume(checkpoints, options, loaded.hash),
                                             std::move(loaded.data), engine.memory(), job);
  problem.model.adapter = start.adapter_for(problem.model, outline);
  Model model(engine, problem.model, options.problem.extensions,
              build_options_for(problem, options, start.stored_types(), job));
  check_model_choices(model, options);
  Samples samples(std::move(problem.data.training), model);
  if (options.class_weight == ClassWeight::balanced) samples.balance_classes(model.description().task);
  const EvalSet eval = find_eval_set(loader, model, outline, samples, std::move(problem.data.held_out), options);

  const auto mapped_data_bytes = static_cast<double>(StoredBytes::mapped_bytes() - mapped_before);
  const RunPlan plan = plan_run({model, samples, eval.samples.get(), options, mapped_data_bytes}, checkpoint);
  CheckpointLayout layout = layout_for(model, plan, loader, options);
  const std::string recorded_init = options.dry_run ? start.require_fit(model) : "";
  if (checkpoint == nullptr)
    check_pixel_scale(model, samples, options.problem, /*inherits_scale=*/outline.saved != nullptr);
  introduce_run(model, samples, plan, options);
  summarize_memory(plan, samples, layout, model, options);
  require_memory(plan, job, options);
  const auto resolve_settings = [&](const std::string& init_hash) {
    const int shards = plan.batches.is_sharded() ? job.size() : 1;
    layout.settings = settings_of(options, {model, loaded.hash, init_hash, plan.total_steps, shards, eval.hash});
    engine.computing("planning the checkpoints");
    if (checkpoint != nullptr)
      return require_resumable(*checkpoint, checkpoints.is_inherited(), layout.settings, plan.total_steps);
    if (!options.out.empty()) require_readable(layout);
  };

  if (options.dry_run) {
    resolve_settings(recorded_init);
    make_slicer(model, plan.batches, step_options_for(options, plan).slicer);  // Both only check their options.
    if (call.after_dry_run) call.after_dry_run(model, samples, eval.samples.get(), options, plan);
    if (outline.text && !call.after_dry_run) preview_language_model(model, samples, outline.text->source, plan);
    if (checkpoint != nullptr) job.note(fmt::format("resuming from {}", checkpoint->name()));
    return {.ranks = job.size(), .memory = memory_use(engine, plan.memory)};
  }

  model.allocate(plan.memory.exchange);
  Loop loop(model, samples, eval.samples.get(), options, plan);
  resolve_settings(start.give_to(model, samples));
  const std::optional<RunPosition> resumed = position_to_resume(checkpoints, layout.settings, plan.batches.origin());
  Checkpointer checkpointer(model, std::move(layout), std::bind_front(&Loop::state, &loop), plan.memory.takes_snapshot);
  if (resumed) checkpointer.restore(checkpoints.found().value());
  TextFiles files = files_beside_weights(model, model.description(), outline);
  if (std::string lists = options.out.empty() ? "" : loader.gather_file_lists(); !lists.empty())
    files[kSourcesName] = std::move(lists);
  const std::unique_ptr<RunWriter> writer = open_run_writer(
      model, {std::move(checkpointer), std::move(files), plan.total_steps, call.resume_command}, options, checkpoints);
  return loop.run(*writer, resumed);
}

}  // namespace lockstep
