#include "train/run_writer.hpp"

#include <fmt/format.h>

#include <utility>

#include "checkpoint/hub_folder.hpp"
#include "checkpoint/model_writer.hpp"
#include "cluster/runtime.hpp"
#include "core/clock.hpp"
#include "core/console.hpp"
#include "core/error.hpp"
#include "report/metrics_log.hpp"
#include "report/status_file.hpp"
#include "train/checkpoint_schedule.hpp"
#include "watch/result_line.hpp"

namespace lockstep {
namespace {

class FolderWriter final : public RunWriter {
 public:
  FolderWriter(Model& model, RunOutputs outputs, const TrainOptions& options, CheckpointManager& checkpoints)
      : job_(model.engine().job()),
        model_(model),
        options_(options),
        files_(std::move(outputs.files)),
        total_steps_(outputs.total_steps),
        resume_command_(std::move(outputs.resume_command)),
        checkpointer_(std::move(outputs.checkpointer)),
        folder_(checkpoints.folder()),
        store_(checkpoints.store()) {
    if (!options.config.empty()) files_.emplace(kConfigName, options.config);
    if (checkpoints.checkpoint() != nullptr && !checkpoints.is_inherited())
      saved_ = checkpoints.checkpoint()->position();
    if (saved_) store_.resume_from(saved_->steps);
  }

  void open(std::uint64_t steps) override {
    was_finished_ = saved_ && (saved_->steps == total_steps_ || saved_->stopped_early);
    if (was_finished_) job_.note("this run has already finished");
    // An earlier launch may have been killed after its last checkpoint, and a host may have joined since.
    writes_ = folder_.writes_here() &&
              !(was_finished_ && steps_of_finished_run(folder_.path()) == saved_->steps && has_model());
    store_.keep(schedule_.retention(options_.keep), bytes_to_finish());
    // A disk that is short from the start is refused, but one that has filled since must not end the run.
    if (writes_) write(/*may_fail=*/saved_.has_value() && has_private_disks(), [&] { prepare_folder(steps); });
    if (!was_finished_) job_.note(fmt::format("saving in {}", folder_.path().string()));
    schedule_.begin(now_seconds());
  }

  void describe(TrainingStart& start) const override {
    start.step = saved_ ? saved_->steps : 0;
    start.out = options_.out;
    start.has_private_disks = has_private_disks();
  }

  std::map<std::uint64_t, double> earlier_evaluations() const override {
    return metrics_ ? metrics_->earlier_evaluations() : std::map<std::uint64_t, double>();
  }

  void add(const StepRecord& step, double now) override {
    if (metrics_) write_or_warn([&] { metrics_->record(step, now); });
    if (status_) write_or_warn([&] { status_->record(step, now); });
    if (failure_) std::rethrow_exception(failure_);
  }

  void add(std::uint64_t steps_done, const Evaluation& evaluation) override {
    // A run that is extended repeats its last evaluation.
    if (!metrics_ || (steps_done < total_steps_ && metrics_->earlier_evaluations().contains(steps_done))) return;
    write_or_warn([&] { metrics_->record(steps_done, evaluation); });
  }

  bool is_time_to_save(double now) const override { return now >= schedule_.due_at(store_.is_under_way()); }
  bool is_step_to_save(std::uint64_t steps_done) const override { return schedule_.is_due_after(steps_done); }

  void copy_checkpoint(const RunPosition& position) override {
    const double start = now_seconds();
    if (saved_ == position) return;
    complete_checkpoint(/*waits=*/true);
    saved_ = position;
    const LibraryScope copying(model_.engine().activity());
    const TracedSpan span(model_.engine().activity().trace(), Track::compute, "checkpoint");
    checkpointer_.stage(position, store_);
    schedule_.begin(now_seconds());
    pause_seconds_ = now_seconds() - start;
    job_.all_reduce(std::span(&pause_seconds_, 1), "timing a checkpoint", ReduceOp::max);
  }

  void complete_checkpoint(bool waits) override {
    const std::optional<CheckpointStore::Outcome> outcome = store_.complete(waits);
    if (!outcome) return;
    schedule_.measure(pause_seconds_ + outcome->write_seconds);
    failure_ = outcome->failure;
    if (!outcome->is_saved) saved_.reset();
    if (saved_ && job_.rank() == 0) publish_checkpoint(saved_->steps);
  }

  void write_checkpoint() override {
    if (!store_.has_staged() || !saved_) return;
    if (metrics_) write_or_warn([&] { metrics_->flush(); });  // A checkpoint is never ahead of its curve.
    if (has_saved_model_ && !store_.make_room(store_.bytes_to_commit())) {
      store_.discard();
      return say(fmt::format("warning: {} has the model, but no room for its last checkpoint", where()));
    }
    // PEFT reads no checkpoint, so its file keeps up with them. It is small enough for that.
    if (writes_ && model_.description().adapter && !has_saved_model_)
      write_or_warn([&] { write_model(saved_->steps); });
    store_.commit();
    if (writes_) write_or_warn([&] { restore_files(); });
  }

  void save_model(std::uint64_t steps) override {
    if (!writes_) return;
    store_.wait_for_write();
    write(/*may_fail=*/folder_.writes_a_spare_copy(), [&] {
      store_.make_room(model_bytes_);
      write_model(steps);
      has_saved_model_ = true;
      store_.keep(schedule_.retention(options_.keep), 0);
      restore_files();
    });
  }

  void finish_writing(const RunPosition& position) override {
    if (!failure_) return;
    if (!has_saved_model_) save_model(position.steps);
    std::rethrow_exception(failure_);
  }

  void say_what_is_saved() const override {
    if (has_saved_model_ || (saved_ && writes_)) job_.note(fmt::format("saved {} before the error", newest_file()));
  }

  // A stopped run's work is in its checkpoint, so it can do without the result's file.
  void close(const Result& result, bool is_paused) override {
    if (is_paused) return;
    if (writes_)
      write(/*may_fail=*/result.stopped || folder_.writes_a_spare_copy(), [&] { folder_.write_result(result); });
    job_.barrier("saving the result");
    if (result.stopped) {
      job_.note(
          fmt::format("{}; to resume, run {}",
                      saved_ ? "saved " + store_.path_of(saved_->steps).string() : "there was nothing to save yet",
                      resume_command_.empty() ? "the same command" : resume_command_));
    } else if (!was_finished_) {
      job_.note(fmt::format("saved {}", model_path().string()));
    }
  }

 private:
  bool has_private_disks() const { return folder_.disks().size() > 1; }
  std::string where() const { return fmt::format("{} on {}", folder_.path().string(), job_.runtime().host().name); }

  bool has_model() const { return folder_.holds(weights_name_in(folder_.path())); }
  std::filesystem::path model_path() const {
    return model_names_.size() == 1 ? folder_.path() / model_names_.front() : folder_.path();
  }

  std::vector<std::filesystem::path> earlier_model_files() const {
    if (model_.description().adapter || !has_model() || weights_name_in(folder_.path()) == std::string(kAdapterName))
      return {};
    try {
      return weights_files_in(folder_.path(), job_);
    } catch (const Error&) {
      return {};  // A damaged index names no files.
    }
  }

  // Shards are replaced one by one, so their index goes first. Until it is back, a checkpoint has the newest weights.
  void write_model(std::uint64_t steps) {
    const LibraryScope saving(model_.engine().activity());
    const std::vector<std::filesystem::path> earlier = earlier_model_files();
    std::error_code shows_in_the_write;
    remove(folder_.path() / kModelIndexName, shows_in_the_write);
    save_model_files([&](const std::string& name, const auto& fill) { folder_.write(name, fill); },
                     model_.contents(steps), options_.max_shard_size, job_);
    for (const std::filesystem::path& file : earlier) {
      if (std::ranges::count(model_names_, file.filename().string()) == 0) remove(file, shows_in_the_write);
    }
  }

  std::string newest_file() const { return has_saved_model_ || !saved_ ? model_path() : store_.path_of(saved_->steps); }

  // The best weights replace the last, and for a moment both are on the disk.
  std::uint64_t bytes_to_finish() const { return model_bytes_ * (options_.patience ? 2 : 1); }

  void prepare_folder(std::uint64_t steps) {
    job_.phase(fmt::format("preparing {}", folder_.path().string()));
    std::set<std::string> names{kResultName, kMetricsName};
    names.insert(model_names_.begin(), model_names_.end());
    for (const auto& file : files_) names.insert(file.first);
    folder_.require_own(names, saved_.has_value());
    refuse_to_replace_newer_model();
    require_room();
    folder_.claim(names, saved_.has_value());
    folder_.remove_result();  // It would speak for this launch, even one that is killed.
    const auto write_file = [this](std::string_view name, std::string_view text) { folder_.write(name, text); };
    metrics_.emplace(folder_.path(), write_file, saved_ ? steps : 0, total_steps_);
    status_.emplace(folder_.path(), write_file, RunProgress{steps, total_steps_, job_.size()});
    for (const auto& [name, text] : files_) folder_.write(name, text);
  }

  // The newest checkpoint may have been lost.
  void refuse_to_replace_newer_model() const {
    std::optional<std::uint64_t> steps;
    try {
      if (has_model()) steps = steps_of_model_in(folder_.path(), job_);
    } catch (const Error&) {
      return;  // A damaged model is no loss.
    }
    if (steps <= total_steps_) return;
    refuse("{} holds a model of step {}, which this run of {} would replace; raise --epochs or --steps, or move it",
           where(), *steps, format_count(total_steps_, "step"));
  }

  void require_room() {
    const auto checkpoint =
        static_cast<std::uint64_t>(checkpoint_bytes_ * (model_.is_fully_sharded() ? store_.share_of_parts() : 1));
    std::uint64_t others = bytes_to_finish();
    for (const auto& file : files_) others += folder_.holds(file.first) ? 0 : file.second.size();
    // Older checkpoints can make way.
    const std::uint64_t room = folder_.free_bytes() + checkpoint * checkpoint_steps_in(folder_.path()).size();
    const auto size = [](std::uint64_t bytes) { return format_bytes(static_cast<double>(bytes)); };
    if (room < others + checkpoint) {
      throw_error(FailureKind::storage,
                  "{} has room for {}, and the run needs {} for its model and {} for a checkpoint; free some space, or "
                  "choose another --out",
                  where(), size(room), size(others), size(checkpoint));
    }
    if (room < others + 2 * checkpoint) {
      say(
          fmt::format("warning: {} has room for only one checkpoint of {}, so the run may end at its second; free some "
                      "space, or give --checkpoint-every 0",
                      where(), size(checkpoint)));
    }
  }

  // For what matters less than training, such as its curves. A disk that keeps failing is named now and then.
  void write_or_warn(const auto& work) {
    constexpr double kSecondsBetweenWarnings = 600;
    try {
      work();
    } catch (const Error& error) {
      if (error.kind() != FailureKind::storage) throw;
      if (warned_at_seconds_ && now_seconds() - *warned_at_seconds_ < kSecondsBetweenWarnings) return;
      warned_at_seconds_ = now_seconds();
      say(fmt::format("warning: {} {}; the run continues", job_.runtime().host().name, error.what()));
    }
  }

  void write(bool may_fail, const auto& work) { may_fail ? write_or_warn(work) : work(); }

  // A restart saves after the minimum interval, which shows its supervisor that the job makes progress.
  double expected_checkpoint_seconds() const {
    constexpr double kBytesPerSecond = 1e9;
    if (Attempt::of_this_process().number > 0) return 0;
    return checkpoint_bytes_ / (model_.is_fully_sharded() ? job_.size() : 1) / kBytesPerSecond;
  }

  // The folder may have been deleted.
  void restore_files() {
    for (const auto& [name, text] : files_) {
      if (!folder_.holds(name)) folder_.write(name, text);
    }
  }

  Job& job_;
  const Model& model_;
  const TrainOptions& options_;
  std::vector<std::string> model_names_ = model_file_names(model_.contents(0), options_.max_shard_size);
  TextFiles files_;  ///< Written at the start, so that they serve the checkpoints too.
  std::uint64_t total_steps_;
  std::string resume_command_;
  Checkpointer checkpointer_;
  double checkpoint_bytes_ = static_cast<double>(checkpoint_bytes(checkpointer_.layout()));
  std::uint64_t model_bytes_ = model_bytes(checkpointer_.layout());
  CheckpointSchedule schedule_{options_.checkpoint_every, expected_checkpoint_seconds(), now_seconds()};
  RunFolder& folder_;
  CheckpointStore& store_;
  std::optional<MetricsLog> metrics_;
  std::optional<StatusFile> status_;
  std::optional<double> warned_at_seconds_;

  // Of the latest checkpoint.
  std::optional<RunPosition> saved_;
  double pause_seconds_ = 0;
  std::exception_ptr failure_;  ///< This rank's, if no disk took it.

  bool was_finished_ = false;
  bool writes_ = false;  ///< Whether this rank writes the folder. False if its disk already has the finished run.
  bool has_saved_model_ = false;
};

}  // namespace

std::unique_ptr<RunWriter> open_run_writer(Model& model, RunOutputs outputs, const TrainOptions& options,
                                           CheckpointManager& checkpoints) {
  if (!options.out.empty()) {
    checkpoints.open();
    const LibraryScope measuring(model.engine().activity());
    return std::make_unique<FolderWriter>(model, std::move(outputs), options, checkpoints);
  }
  model.engine().job().note("nothing will be kept; give --out to save the run");
  return std::make_unique<RunWriter>();
}

}  // namespace lockstep
