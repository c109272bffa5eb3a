#include "report/progress.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "cluster/runtime.hpp"
#include "core/clock.hpp"
#include "core/console.hpp"
#include "core/text.hpp"
#include "report/terminal.hpp"
#include "watch/result_line.hpp"

namespace lockstep {
namespace {

constexpr double kSecondsBetweenBars = 0.2;
constexpr double kMinSecondsBetweenLines = 0.5;
constexpr double kMaxSecondsBetweenLines = 10;
constexpr double kSlowStepSecondsWithBar = 2;
constexpr double kSlowStepSecondsWithLines = 60;

}  // namespace

Progress::Progress(Job& job, ProgressStyle style, std::uint64_t steps_done, std::uint64_t total_steps,
                   std::uint64_t total_epochs)
    : job_(job),
      has_bar_(job.rank() == 0 && style != ProgressStyle::plain && !notes_are_kept_back() &&
               (style == ProgressStyle::bar || terminal_columns())),
      total_steps_(total_steps),
      total_epochs_(total_epochs),
      start_(now_seconds()),
      stretch_{start_},
      steps_done_(steps_done),
      last_step_seconds_(start_),
      last_sign_seconds_(start_),
      text_(fmt::format("step {}/{}", steps_done, total_steps)) {
  if (job.rank() == 0 && !notes_are_kept_back()) ticker_.emplace(1, [this] { show_life(); });
}

void Progress::record(const StepRecord& step, double now) {
  if (job_.rank() != 0) return;
  ++steps_seen_;
  stretch_.samples += step.samples;
  stretch_.tokens += step.tokens;
  stretch_.loss_sum += step.loss_sum;
  const std::lock_guard lock(mutex_);
  steps_done_ = step.steps_done;
  last_step_seconds_ = last_sign_seconds_ = now;
  if (!line_is_due(step, now)) return;
  text_ = describe(step, now);
  if (has_bar_) draw(text_);
  if (!has_bar_ || step.steps_done == total_steps_) note(text_);
  stretch_ = {now};
}

void Progress::draw(std::string_view text) const {
  const double share = static_cast<double>(steps_done_) / static_cast<double>(total_steps_);
  has_supervisor() ? publish_bar(share, text) : show_status(progress_bar(share, text));
}

// It comes first in the line, so that a narrow terminal shows it.
void Progress::show_life() {
  const std::lock_guard lock(mutex_);
  const double now = now_seconds();
  if (now - last_sign_seconds_ < (has_bar_ ? kSlowStepSecondsWithBar : kSlowStepSecondsWithLines)) return;
  const std::string time = format_seconds(std::round(now - last_step_seconds_));
  const std::string phase = printable(job_.runtime().activity().position().phase.view());
  if (has_bar_) return draw(fmt::format("{} ({})  {}", time, phase, text_));
  say(fmt::format("{} since the end of step {}; now: {}", time, steps_done_, phase));
  last_sign_seconds_ = now;
}

bool Progress::line_is_due(const StepRecord& step, double now) const {
  if (step.steps_done == total_steps_) return true;
  const double seconds = now - stretch_.start;
  if (has_bar_) return seconds >= kSecondsBetweenBars;
  if (step.ends_epoch) return step.epoch == 0 || seconds >= kMinSecondsBetweenLines;
  return seconds >= kMaxSecondsBetweenLines;
}

std::string Progress::describe(const StepRecord& step, double now) const {
  const auto samples = static_cast<double>(stretch_.samples);
  const double rate =
      (stretch_.tokens > 0 ? static_cast<double>(stretch_.tokens) : samples) / std::max(now - stretch_.start, 1e-9);
  const double seconds_a_step = (now - start_) / static_cast<double>(steps_seen_);
  return fmt::format("epoch {}/{}  step {}/{}  loss {:.4g}  {} {}/s  {} left", step.epoch + 1, total_epochs_,
                     step.steps_done, total_steps_, stretch_.loss_sum / samples, format_count(std::llround(rate)),
                     stretch_.tokens > 0 ? "tokens" : "samples",
                     format_seconds(seconds_a_step * static_cast<double>(total_steps_ - step.steps_done)));
}

}  // namespace lockstep
