#include "report/metrics_log.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "core/clock.hpp"
#include "core/error.hpp"
#include "core/json.hpp"
#include "core/tfrecord.hpp"
#include "report/event.pb.h"

namespace lockstep {
namespace {

constexpr std::string_view kLinesName = "metrics.jsonl";
constexpr std::string_view kEventsName = "events.out.tfevents.lockstep";

double unix_seconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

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

}  // namespace

MetricsLog::MetricsLog(const std::filesystem::path& folder, const std::function<AtomicFile(std::string_view)>& create,
                       std::uint64_t steps_done, std::uint64_t total_steps)
    : lines_path_(folder / kLinesName),
      total_steps_(total_steps),
      steps_between_lines_(std::clamp<std::uint64_t>(total_steps / 1000, 1, 100)) {
  std::string kept_lines;
  std::string kept_events = first_event();
  std::ifstream earlier(lines_path_);
  for (std::string text; steps_done > 0 && std::getline(earlier, text);) {
    Json line = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    const bool is_whole = line.is_object() && line["step"].is_number_unsigned() && line["time"].is_number();
    if (!is_whole || line["step"] > steps_done) continue;
    kept_lines.append(text) += '\n';
    kept_events += event_of(line);
  }
  const auto start_anew = [&](std::string_view name, const std::string& text, std::ofstream& stream) {
    AtomicFile file = create(name);
    file.write(text);
    file.commit();
    stream.open(folder / name, std::ios::binary | std::ios::app);
  };
  start_anew(kLinesName, kept_lines, lines_);
  start_anew(kEventsName, kept_events, events_);
  last_line_seconds_ = now_seconds();
}

void MetricsLog::record(const StepRecord& step, double now) {
  samples_since_line_ += step.samples;
  if (step.steps_done % steps_between_lines_ != 0 && step.steps_done != total_steps_) return;
  const double seconds = std::max(now - std::exchange(last_line_seconds_, now), 1e-9);
  append(json_line({{"step", step.steps_done},
                    {"time", unix_seconds()},
                    {"epoch", step.epoch + 1},
                    {"loss", step.loss_sum / static_cast<double>(step.samples)},
                    {"learning_rate", step.learning_rate},
                    {"gradient_norm", step.gradient_norm},
                    {"samples_per_second", static_cast<double>(std::exchange(samples_since_line_, 0)) / seconds}}));
  if (now - last_flush_seconds_ >= 1) flush();
}

void MetricsLog::record(std::uint64_t steps_done, const Evaluation& evaluation) {
  append(json_line({{"step", steps_done},
                    {"time", unix_seconds()},
                    {"eval_loss", evaluation.loss},
                    {"eval_accuracy", or_null(evaluation.accuracy)},
                    {"eval_auc", or_null(evaluation.auc)},
                    {"eval_baseline_accuracy", or_null(evaluation.baseline_accuracy)},
                    {"eval_pr_auc", or_null(evaluation.pr_auc)},
                    {"eval_rmse", or_null(evaluation.rmse)},
                    {"eval_r2", or_null(evaluation.r2)}}));
  flush();
}

void MetricsLog::append(const std::string& line) {
  lines_ << line << '\n';
  events_ << event_of(Json::parse(line));
}

void MetricsLog::flush() {
  last_flush_seconds_ = now_seconds();
  if (lines_.flush() && events_.flush()) return;
  throw_error(FailureKind::storage, "cannot write {} or its events: {}", lines_path_.string(), errno_text());
}

}  // namespace lockstep
