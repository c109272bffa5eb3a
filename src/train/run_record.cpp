#include "train/run_record.hpp"

#include <fmt/format.h>

#include <utility>

#include "core/clock.hpp"
#include "core/error.hpp"
#include "report/metrics_log.hpp"

namespace lockstep {
namespace {

constexpr std::string_view kModelName = "model.safetensors";

class FolderRecord final : public RunRecord {
 public:
  FolderRecord(Model& model, RunState state, TextFiles files, const TrainOptions& options, RunArchive& archive,
               std::uint64_t total_steps)
      : job_(model.engine().job()),
        model_(model),
        interval_(options.checkpoint_every),
        files_(std::move(files)),
        total_steps_(total_steps),
        checkpointer_(model, std::move(state), archive),
        folder_(archive.folder()),
        store_(archive.store()) {
    if (!files_.empty() && archive.checkpoint() == nullptr) refuse_to_replace_another_model();
    if (!options.config.empty()) files_.emplace(kConfigName, options.config);
  }

  std::optional<RunPosition> resume() override {
    const std::optional<RunPosition> position = checkpointer_.resume(total_steps_);
    if (position) saved_steps_ = position->steps;
    was_finished_ = position && (position->steps == total_steps_ || position->stopped_early);
    if (was_finished_) job_.note("this run has already finished");
    if (folder_.writes_here() && !was_finished_) {
      job_.phase(fmt::format("preparing the metrics in {}", folder_.path().string()));
      metrics_.emplace(
          folder_.path(), [this](std::string_view name, std::string_view text) { folder_.write(name, text); },
          saved_steps_.value_or(0), total_steps_);
      for (const auto& [name, text] : files_) folder_.write(name, text);
    }
    saved_at_seconds_ = now_seconds();
    return position;
  }

  void add(const StepRecord& step, double now) override {
    store_.check_write();
    if (metrics_) metrics_->record(step, now);
  }

  void add(std::uint64_t steps_done, const Evaluation& evaluation) override {
    if (metrics_) metrics_->record(steps_done, evaluation);
  }

  bool is_time_to_save(double now) const override {
    return interval_.seconds > 0 && now - saved_at_seconds_ >= interval_.seconds;
  }

  bool is_step_to_save(std::uint64_t steps_done) const override {
    return interval_.steps > 0 && steps_done % interval_.steps == 0;
  }

  void save(const RunPosition& position) override {
    if (std::exchange(saved_steps_, position.steps) == position.steps) return;
    if (metrics_) metrics_->flush();  // A checkpoint is never ahead of its curve.
    if (metrics_) restore_files();
    checkpointer_.save(position);
    saved_at_seconds_ = now_seconds();
  }

  void close(const RunPosition& position, const Result& result) override {
    save(position);
    store_.await_write();
    if (folder_.writes_here() && !holds_it_all(position.steps)) {
      if (!result.stopped) folder_.write(kModelName, [&](AtomicFile&& file) { model_.save(std::move(file)); });
      restore_files();
      folder_.write_result(result);
    }
    job_.barrier("saving the run");
    if (result.stopped) {
      job_.note(fmt::format("saved {}; run the same command to go on", store_.path_of(position.steps).string()));
    } else if (!was_finished_) {
      job_.note(fmt::format("saved {}", (folder_.path() / kModelName).string()));
    }
  }

 private:
  void refuse_to_replace_another_model() const {
    if (!folder_.writes_here() || folder_.holds("metrics.jsonl")) return;
    for (const std::string_view name : std::to_array<std::string_view>({"config.json", kTokenizerName, kModelName})) {
      if (folder_.holds(name))
        refuse("--out {} holds a {} that is not from a run of lockstep; choose another folder", folder_.path().string(),
               name);
    }
  }

  // The folder may have been deleted.
  void restore_files() {
    for (const auto& [name, text] : files_) {
      if (!folder_.holds(name)) folder_.write(name, text);
    }
  }

  // An earlier launch may have been killed between its last checkpoint and its model.
  bool holds_it_all(std::uint64_t steps) const {
    return was_finished_ && folder_.holds_result_of_finished(steps) && folder_.holds(kModelName);
  }

  Job& job_;
  const Model& model_;
  CheckpointInterval interval_;
  TextFiles files_;  ///< Written at the start, so that they serve the checkpoints too.
  std::uint64_t total_steps_;
  Checkpointer checkpointer_;
  RunFolder& folder_;
  CheckpointStore& store_;
  std::optional<MetricsLog> metrics_;
  std::optional<std::uint64_t> saved_steps_;
  double saved_at_seconds_ = 0;
  bool was_finished_ = false;
};

}  // namespace

std::unique_ptr<RunRecord> open_run_record(Model& model, RunState state, TextFiles files, const TrainOptions& options,
                                           RunArchive& archive, std::uint64_t total_steps) {
  if (!options.out.empty())
    return std::make_unique<FolderRecord>(model, std::move(state), std::move(files), options, archive, total_steps);
  model.engine().job().note("nothing will be kept, since there is no --out");
  return std::make_unique<RunRecord>();
}

}  // namespace lockstep
