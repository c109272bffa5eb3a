#include "train/run_writer.hpp"

#include <fmt/format.h>

#include <utility>

#include "cluster/runtime.hpp"
#include "core/clock.hpp"
#include "core/console.hpp"
#include "core/error.hpp"
#include "report/metrics_log.hpp"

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
        checkpointer_(model, std::move(outputs.state), checkpoints),
        folder_(checkpoints.folder()),
        store_(checkpoints.store()) {
    if (!options.config.empty()) files_.emplace(kConfigName, options.config);
  }

  std::optional<RunPosition> resume() override {
    saved_ = checkpointer_.resume(total_steps_);
    was_finished_ = saved_ && (saved_->steps == total_steps_ || saved_->stopped_early);
    if (was_finished_) job_.note("this run has already finished");
    // An earlier launch may have been killed after its last checkpoint, and a host may have joined since.
    writes_ = folder_.writes_here() &&
              !(was_finished_ && steps_of_finished_run(folder_.path()) == saved_->steps && folder_.holds(model_name_));
    if (writes_) prepare_folder();
    if (!was_finished_) job_.note(fmt::format("saving in {}", folder_.path().string()));
    saved_at_seconds_ = now_seconds();
    return saved_;
  }

  void add(const StepRecord& step, double now) override {
    log([&](MetricsLog& metrics) { metrics.record(step, now); });
    store_.check_write();
  }

  void add(std::uint64_t steps_done, const Evaluation& evaluation) override {
    log([&](MetricsLog& metrics) { metrics.record(steps_done, evaluation); });
  }

  bool is_time_to_save(double now) const override {
    return options_.checkpoint_every.seconds > 0 && now - saved_at_seconds_ >= options_.checkpoint_every.seconds;
  }

  bool is_step_to_save(std::uint64_t steps_done) const override {
    return options_.checkpoint_every.steps > 0 && steps_done % options_.checkpoint_every.steps == 0;
  }

  void copy_checkpoint(const RunPosition& position) override {
    if (std::exchange(saved_, position) == position) return;
    store_.wait_for_write();  // So that there is never more than one copy.
    const LibraryScope copying(model_.engine().activity());
    draft_ = checkpointer_.copy(position);
    saved_at_seconds_ = now_seconds();
  }

  void write_checkpoint() override {
    std::optional<CheckpointDraft> draft = std::exchange(draft_, std::nullopt);
    if (!draft || !saved_ || !writes_) return;
    log([](MetricsLog& metrics) { metrics.flush(); });  // A checkpoint is never ahead of its curve.
    if (has_saved_model_ && !store_.make_room(saved_->steps, checkpoint_bytes_)) {
      return say(fmt::format("warning: {} has the model, but no room for its last checkpoint", where()));
    }
    if (model_.description().adapter && !has_saved_model_) save_adapter(*draft, saved_->steps);
    store_.write(saved_->steps, std::move(*draft));
    restore_files();
  }

  void save_model(std::uint64_t steps) override {
    if (!writes_) return;
    store_.wait_for_write();
    store_.make_room(steps, model_bytes_);
    const LibraryScope saving(model_.engine().activity());
    folder_.write(model_name_, [&](AtomicFile&& file) { model_.save(std::move(file), steps); });
    has_saved_model_ = true;
    store_.keep(options_.keep, 0);
    restore_files();
  }

  void finish_writing(const RunPosition& position) override {
    write_checkpoint();
    store_.wait_for_write();
    try {
      store_.check_write();
    } catch (const Error&) {
      saved_.reset();
      if (!has_saved_model_) save_model(position.steps);
      throw;
    }
  }

  void say_what_is_saved() const override {
    if (has_saved_model_ || (saved_ && writes_)) job_.note(fmt::format("saved {} before the error", newest_file()));
  }

  void close(const Result& result) override {
    if (writes_) folder_.write_result(result);
    job_.barrier("saving the result");
    if (result.stopped) {
      job_.note(
          fmt::format("{}; to resume, run {}",
                      saved_ ? "saved " + store_.path_of(saved_->steps).string() : "there was nothing to save yet",
                      resume_command_.empty() ? "the same command" : resume_command_));
    } else if (!was_finished_) {
      job_.note(fmt::format("saved {}", (folder_.path() / model_name_).string()));
    }
  }

 private:
  std::string where() const { return fmt::format("{} on {}", folder_.path().string(), job_.runtime().host().name); }

  // PEFT reads no checkpoint, so its file keeps up with them. It is small enough for that.
  void save_adapter(const CheckpointDraft& draft, std::uint64_t steps) {
    const auto read = [&](const Parameter& parameter, const VisitValues& visit) { visit(draft.weights(parameter)); };
    folder_.write(kAdapterName, [&](AtomicFile&& file) {
      lockstep::save_model(std::move(file), {model_.description(), model_.network().saved_parameters(), read, steps},
                           job_);
    });
  }

  std::string newest_file() const {
    return has_saved_model_ || !saved_ ? folder_.path() / model_name_ : store_.path_of(saved_->steps);
  }

  // The best weights replace the last, and for a moment both are on the disk.
  std::uint64_t bytes_to_finish() const { return model_bytes_ * (options_.patience ? 2 : 1); }

  void prepare_folder() {
    job_.phase(fmt::format("preparing {}", folder_.path().string()));
    std::set<std::string> names{model_name_, kResultName, kMetricsName};
    for (const auto& file : files_) names.insert(file.first);
    folder_.require_own(names, saved_.has_value());
    refuse_to_replace_newer_model();
    require_room();
    folder_.claim(names, saved_.has_value());
    folder_.remove_result();  // It would speak for this launch, even one that is killed.
    metrics_.emplace(
        folder_.path(), [this](std::string_view name, std::string_view text) { folder_.write(name, text); },
        saved_ ? saved_->steps : 0, total_steps_);
    for (const auto& [name, text] : files_) folder_.write(name, text);
  }

  // The newest checkpoint may have been lost.
  void refuse_to_replace_newer_model() const {
    std::optional<std::uint64_t> steps;
    try {
      if (folder_.holds(model_name_)) steps = steps_of_model_in(folder_.path(), job_);
    } catch (const Error&) {
      return;  // A damaged model is no loss.
    }
    if (steps <= total_steps_) return;
    refuse("{} holds a model of step {}, which this run of {} would replace; raise --epochs or --steps, or move it",
           where(), *steps, format_count(total_steps_, "step"));
  }

  void require_room() {
    const LibraryScope measuring(model_.engine().activity());
    const std::uint64_t checkpoint = checkpoint_bytes_ = checkpointer_.file_bytes();
    model_bytes_ = checkpointer_.model_bytes();
    std::uint64_t others = bytes_to_finish();
    for (const auto& file : files_) others += folder_.holds(file.first) ? 0 : file.second.size();
    store_.keep(options_.keep, bytes_to_finish());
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

  // Training matters more than its curves.
  template <class Write>
  void log(const Write& write) {
    try {
      if (metrics_) write(*metrics_);
    } catch (const Error& error) {
      say(fmt::format("warning: {}; training continues without its curves", error.what()));
      metrics_.reset();
    }
  }

  // The folder may have been deleted.
  void restore_files() {
    for (const auto& [name, text] : files_) {
      if (!folder_.holds(name)) folder_.write(name, text);
    }
  }

  Job& job_;
  const Model& model_;
  const char* model_name_ = model_.description().adapter ? kAdapterName : kModelName;
  const TrainOptions& options_;
  TextFiles files_;  ///< Written at the start, so that they serve the checkpoints too.
  std::uint64_t total_steps_;
  std::string resume_command_;
  Checkpointer checkpointer_;
  RunFolder& folder_;
  CheckpointStore& store_;
  std::optional<MetricsLog> metrics_;
  std::optional<RunPosition> saved_;      ///< Of the latest checkpoint.
  std::optional<CheckpointDraft> draft_;  ///< That checkpoint, until it is written.
  std::uint64_t checkpoint_bytes_ = 0;
  std::uint64_t model_bytes_ = 0;
  double saved_at_seconds_ = 0;
  bool was_finished_ = false;
  bool writes_ = false;  ///< This rank does, on a disk that lacks something.
  bool has_saved_model_ = false;
};

}  // namespace

std::unique_ptr<RunWriter> open_run_writer(Model& model, RunOutputs outputs, const TrainOptions& options,
                                           CheckpointManager& checkpoints) {
  if (!options.out.empty()) return std::make_unique<FolderWriter>(model, std::move(outputs), options, checkpoints);
  model.engine().job().note("nothing will be kept; give --out to save the run");
  return std::make_unique<RunWriter>();
}

}  // namespace lockstep
