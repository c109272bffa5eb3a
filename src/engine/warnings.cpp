#include "engine/warnings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "core/error.hpp"
#include "core/text.hpp"
#include "models/model_spec.hpp"

namespace lockstep {
namespace {

// Classes are mostly few, or numbered from 0 or 1, and each has several rows.
bool look_like_quantities(const std::vector<double>& labels, std::uint64_t rows) {
  constexpr std::size_t kFewClasses = 10;
  const bool are_numbered = (labels.front() == 0 || labels.front() == 1) &&
                            labels.back() - labels.front() + 1 == static_cast<double>(labels.size());
  return !are_numbered && (labels.size() > kFewClasses || 2 * labels.size() > rows);
}

/// Of the features of the first rows, as they are stored.
float largest_first_value(const Dataset& data) {
  constexpr std::size_t kValuesToLookAt = std::size_t{1} << 16;
  std::vector<RowId> rows(std::min(ceil_div(kValuesToLookAt, data.schema().features), data.rows()));
  std::iota(rows.begin(), rows.end(), 0);
  std::vector<float> values(rows.size() * data.schema().features);
  data.gather(rows, values);
  return values.empty() ? 0 : std::ranges::max(values);
}

}  // namespace

void warn_of_labels(const Model& model, const Samples& samples, const ProblemOptions& options) {
  const Job& job = model.engine().job();
  const Task& task = model.description().task;
  const Encoding& encoding = model.description().encoding;
  if (task.loss != Loss::ce || samples.target_columns() == 0 || !encoding.class_names.empty()) return;
  if (!task.classes.empty()) {
    if (options.loss != Loss::automatic || !encoding.padded_labels.empty() ||
        !look_like_quantities(task.classes, samples.total_rows()))
      return;
    job.note(fmt::format("warning: the labels, from {} to {}, are taken for {}; if they are quantities, add --loss mse",
                         task.classes.front(), task.classes.back(), format_count(task.outputs, "class")));
    return;
  }
  const std::size_t classes = task.outputs - std::ranges::count(samples.class_counts(task), 0U);
  const bool is_typed = !options.model.empty() && parse_model(options.model).outputs();
  if (classes == task.outputs || (!is_typed && 2 * classes > task.outputs)) return;
  job.note(fmt::format("warning: the model has {}, and the labels only {}; {}", format_count(task.outputs, "output"),
                       format_count(classes, "class"),
                       is_typed                       ? "check the last width in --model, or leave that option out"
                       : !model.spec().custom.empty() ? "check the model's last layer"
                                                      : "if these are other classes than it had, add --new-head"));
}

void warn_of_unscaled_bytes(const Model& model, const Samples& samples, const ProblemOptions& options) {
  constexpr float kMinBrightPixel = 32;  // Flags and small counts need no scaling.
  const Schema& schema = samples.data().schema();
  if (!schema.holds_bytes || options.normalize != Normalize::automatic ||
      model.description().normalization.kind != Normalize::none ||
      largest_first_value(samples.data()) < kMinBrightPixel)
    return;
  model.engine().job().note(fmt::format(
      "warning: {} holds uint8 values, which are left unscaled; for images add --normalize bytes", schema.name));
}

void refuse_scaling_twice(const Model& model, const Samples& samples, const ProblemOptions& options) {
  const Schema& schema = samples.data().schema();
  if (schema.holds_bytes || !schema.encoding.image.shape.is_image() || options.normalize != Normalize::automatic ||
      model.description().normalization.kind != Normalize::bytes)
    return;
  if (const float largest = largest_first_value(samples.data()); largest > 0 && largest <= 1) {
    refuse(
        "the model divides pixels by 255, and those of {} seem to be from 0 to 1 already; give --normalize none, or "
        "else bytes",
        schema.name);
  }
}

// Over the run's last tenth. A loss near 0 keeps falling by large shares, so the fall must also show beside the
// first.
std::optional<std::uint64_t> LossHistory::rising_since() const {
  constexpr std::size_t kEvaluations = 3;
  constexpr double kMinRise = 0.02;
  constexpr double kMinShareOfTheFirst = 0.01;  // A loss near 0 wavers by more than its size.
  if (points_.size() <= kEvaluations) return {};
  const Point lowest = std::ranges::min(points_, {}, &Point::loss);
  const std::span latest = std::span(points_).last(kEvaluations);
  const double rise = std::ranges::min(latest, {}, &Point::loss).loss - lowest.loss;
  const bool is_clear = rise > kMinRise * lowest.loss && rise > kMinShareOfTheFirst * points_.front().loss;
  return is_clear && latest.back().loss > latest.front().loss ? std::optional(lowest.steps) : std::nullopt;
}

bool LossHistory::is_falling_fast() const {
  constexpr double kMinShareOfItself = 0.03;
  constexpr double kMinShareOfTheFirst = 0.01;
  if (points_.size() < 2) return false;
  const Point& last = points_.back();
  const double tenth = static_cast<double>(last.steps) / 10;
  const auto steps_since = [&](const Point& point) { return static_cast<double>(last.steps - point.steps); };
  const auto earlier = std::ranges::find_if(points_.rbegin(), points_.rend(),
                                            [&](const Point& point) { return steps_since(point) >= tenth; });
  if (earlier == points_.rend() || std::ranges::min(points_, {}, &Point::loss).loss < last.loss) return false;
  // From the lowest before, so that noise does not pass for a fall.
  const double before = std::ranges::min_element(earlier, points_.rend(), {}, &Point::loss)->loss;
  const double fall = (before - last.loss) * tenth / steps_since(*earlier);
  return fall > kMinShareOfItself * before && fall > kMinShareOfTheFirst * points_.front().loss;
}

}  // namespace lockstep
