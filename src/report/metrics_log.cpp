#include "report/metrics_log.hpp"

#include <fcntl.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <utility>

#include "core/clock.hpp"
#include "core/error.hpp"
#include "core/json.hpp"
#include "core/tfrecord.hpp"
#include "report/event.pb.h"

namespace lockstep {
namespace {

constexpr std::size_t kMaxUnwrittenBytes = std::size_t{16} << 20;
constexpr std::string_view kEventsName = "events.out.tfevents.lockstep";

std::string first_event() {
  tf::Event event;
  event.set_wall_time(unix_seconds());
  event.set_file_version("brain.Event:2");
  return frame_record(event.SerializeAsString());
}

std::string event_of(const Json& line) {
  tf::Event event;
  event.set_wall_time(line.at("time"));
  event.set_step(line.at("step"));
  for (const auto& [name, figure] : line.items()) {
    if (name == "time" || name == "step" || name == "epoch" || !figure.is_number()) continue;
    tf::Scalar& scalar = *event.mutable_summary()->add_scalars();
    scalar.set_tag(name.starts_with("eval_") ? fmt::format("eval/{}", name.substr(5)) : fmt::format("train/{}", name));
    scalar.set_value(figure);
  }
  return frame_record(event.SerializeAsString());
}

// Has TensorBoard forget what earlier files say from `step` on. It passes over the first such event that it meets.
std::string restart_events(std::uint64_t step) {
  tf::Event event;
  event.set_wall_time(unix_seconds());
  event.set_step(step);
  event.mutable_session_log()->set_status(tf::SessionLog::START);
  const std::string record = frame_record(event.SerializeAsString());
  return record + record;
}

// TensorBoard reads the files in the order of their names, and never goes back in one.
std::string events_name(std::uint64_t number) {
  return number == 0 ? std::string(kEventsName) : fmt::format("{}.{:06}", kEventsName, number);
}

std::optional<std::uint64_t> latest_events_number(const std::filesystem::path& folder) {
  std::optional<std::uint64_t> latest;
  std::error_code shows_in_the_write;
  for (const auto& entry : std::filesystem::directory_iterator(folder, shows_in_the_write)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(kEventsName)) continue;
    std::uint64_t number = 0;
    std::from_chars(&name[name.rfind('.') + 1], name.data() + name.size(), number);
    latest = std::max(number, latest.value_or(0));
  }
  return latest;
}

}  // namespace

MetricsLog::MetricsLog(std::filesystem::path folder, WriteFile write_file, std::uint64_t steps_done,
                       std::uint64_t total_steps)
    : folder_(std::move(folder)),
      write_file_(std::move(write_file)),
      earlier_lines_(folder_ / kMetricsName),
      latest_step_(steps_done),
      total_steps_(total_steps),
      steps_between_lines_(std::clamp<std::uint64_t>(total_steps / 1000, 1, 100)) {
  start_files(steps_done);
  last_line_seconds_ = now_seconds();
}

void MetricsLog::start_files(std::uint64_t steps_done) {
  const std::optional<std::uint64_t> latest = latest_events_number(folder_);
  // A rank that is left over from an earlier attempt may still have that file open, so a copy takes its place.
  if (std::ifstream earlier(folder_ / events_name(latest.value_or(0)), std::ios::binary); latest && earlier) {
    write_file_(events_name(*latest), std::string(std::istreambuf_iterator<char>(earlier), {}));
  }
  std::string kept_lines;
  earlier_evaluations_.clear();
  earlier_lines_.clear();
  earlier_lines_.seekg(0);
  std::string events = first_event();
  for (std::string text; steps_done > 0 && std::getline(earlier_lines_, text);) {
    Json line = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    const bool is_whole = line.is_object() && line["step"].is_number_unsigned() && line["time"].is_number();
    if (!is_whole || line["step"] > steps_done) continue;
    kept_lines.append(text) += '\n';
    if (!latest) events += event_of(line);
    if (const auto loss = line.find("eval_loss"); loss != line.end() && loss->is_number())
      earlier_evaluations_[line["step"]] = *loss;
  }
  if (latest) events += restart_events(steps_done == 0 ? 0 : steps_done + 1);
  start_file(lines_, kMetricsName, kept_lines);
  start_file(events_, events_name(latest ? *latest + 1 : 0), events);
  earlier_lines_ = std::ifstream(lines_.path);
}

void MetricsLog::start_file(Log& log, std::string_view name, std::string_view text) {
  write_file_(name, text);
  log.path = folder_ / name;
  log.written_bytes = std::ssize(text);
  log.file = FileDescriptor(open(log.path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  if (!log.file) throw_error(FailureKind::storage, "cannot write {}: {}", log.path.string(), errno_text());
}

void MetricsLog::record(const StepRecord& step, double now) {
  samples_since_line_ += step.samples;
  if (step.steps_done % steps_between_lines_ != 0 && step.steps_done != total_steps_) return;
  const double seconds = std::max(now - std::exchange(last_line_seconds_, now), 1e-9);
  append(Json({{"step", step.steps_done},
               {"time", unix_seconds()},
               {"epoch", step.epoch + 1},
               {"loss", step.loss_sum / static_cast<double>(step.samples)},
               {"learning_rate", step.learning_rate},
               {"gradient_norm", step.gradient_norm},
               {"samples_per_second", static_cast<double>(std::exchange(samples_since_line_, 0)) / seconds}}));
  if (now - last_flush_seconds_ >= 1) flush();
}

void MetricsLog::record(std::uint64_t steps_done, const Evaluation& evaluation) {
  append(Json({{"step", steps_done},
               {"time", unix_seconds()},
               {"eval_loss", evaluation.loss},
               {"eval_accuracy", or_null(evaluation.accuracy)},
               {"eval_auc", or_null(evaluation.auc)},
               {"eval_baseline_accuracy", or_null(evaluation.baseline_accuracy)},
               {"eval_pr_auc", or_null(evaluation.pr_auc)},
               {"eval_rmse", or_null(evaluation.rmse)},
               {"eval_r2", or_null(evaluation.r2)},
               {"eval_mean_iou", or_null(evaluation.mean_iou)},
               {"eval_perplexity", or_null(evaluation.perplexity)}}));
  flush();
}

void MetricsLog::append(const Json& line) {
  latest_step_ = line.at("step");
  lines_.unwritten += json_line(line) + '\n';
  events_.unwritten += event_of(line);
}

void MetricsLog::flush() {
  last_flush_seconds_ = now_seconds();
  for (Log* const log : {&lines_, &events_}) {
    if (!log->file.write_all(log->unwritten)) {
      const std::string cause = errno_text();
      // Half a line would spoil the next. If even this fails, readers pass over both.
      std::ignore = ftruncate(log->file.get(), log->written_bytes);
      if (log->unwritten.size() > kMaxUnwrittenBytes) log->unwritten.clear();
      throw_error(FailureKind::storage, "cannot write {}: {}", log->path.string(), cause);
    }
    log->written_bytes += std::ssize(std::exchange(log->unwritten, ""));
  }
  if (std::error_code unknown; !std::filesystem::exists(lines_.path, unknown)) start_files(latest_step_);
}

}  // namespace lockstep
