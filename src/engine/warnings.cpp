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

void check_pixel_scale(const Model& model, const Samples& samples, const ProblemOptions& options, bool inherits_scale) {
  constexpr float kMinBrightPixel = 32;  // Flags and small counts need no scaling.
  if (options.normalize != Normalize::automatic) return;
  const Schema& schema = samples.data().schema();
  const Normalize kind = model.description().normalization.kind;
  const bool takes_images = model.description().input().is_image();
  if (schema.holds_bytes && kind == Normalize::none && largest_first_value(samples.data()) >= kMinBrightPixel) {
    if (inherits_scale && takes_images) {
      refuse(
          "the model was trained on pixels that it did not scale, and those of {} are from 0 to 255; give --normalize "
          "bytes if it learnt from pixels of 0 to 1, or else none",
          schema.name);
    }
    if (!inherits_scale) {
      model.engine().job().note(fmt::format(
          "warning: {} holds uint8 values, which are left unscaled; for images add --normalize bytes", schema.name));
    }
  }
  if (schema.holds_bytes || !takes_images || kind != Normalize::bytes || !inherits_scale) return;
  if (const float largest = largest_first_value(samples.data()); largest > 0 && largest <= 1) {
    refuse(
        "the model divides pixels by 255, and those of {} seem to be from 0 to 1 already; give --normalize none, or "
        "else bytes",
        schema.name);
  }
}

}  // namespace lockstep
