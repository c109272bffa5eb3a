#include "data/labels.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "core/error.hpp"
#include "core/text.hpp"
#include "data/scan.hpp"
#include "kernels/loss.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kMaxInferredClasses = 100;
// Targets are floats, which hold whole numbers exactly up to here.
constexpr std::size_t kMaxClasses = std::size_t{1} << std::numeric_limits<float>::digits;

bool is_whole(double label) { return label == std::floor(label); }
bool is_zero_or_one(double label) { return label == 0 || label == 1; }
bool is_probability(double label) { return label >= 0 && label <= 1; }

bool is_one_hot(std::span<const double> labels) {
  return std::ranges::all_of(labels, is_zero_or_one) && std::ranges::count(labels, 1.0) == 1;
}

[[noreturn]] void refuse_label(const Schema& schema, RowId row, double label, std::string_view reason) {
  refuse("{} has the label {} in row {} (counting from 0), but {}", schema.labels_name, label, row, reason);
}

/// `visit` gets each row's number in its file, for messages.
template <class Visit>
void scan_finite_labels(const Dataset& data, Monitor& monitor, Visit visit) {
  monitor.phase("checking the labels of " + data.schema().labels_name);
  scan_labels(data, monitor, [&](RowId id, std::span<const double> labels) {
    const RowId row = data.row_in_source(id);
    for (const double label : labels) {
      if (std::abs(label) <= std::numeric_limits<float>::max()) continue;
      refuse_label(data.schema(), row, label, "a label must be a finite float32; fill in or drop that row");
    }
    visit(row, labels);
  });
}

struct LabelSurvey {
  std::set<double> values;  ///< Stops growing once past kMaxInferredClasses.
  bool whole = true;
  bool one_hot = true;

  bool all(bool (*test)(double)) const { return std::ranges::all_of(values, test); }

  /// The negative and the positive class, or nothing.
  std::vector<double> two_classes() const {
    if (all(is_zero_or_one)) return {0, 1};
    return values.size() == 2 ? std::vector(values.begin(), values.end()) : std::vector<double>();
  }
};

LabelSurvey survey_labels(const Dataset& data, Monitor& monitor) {
  LabelSurvey survey;
  scan_finite_labels(data, monitor, [&](RowId, std::span<const double> labels) {
    survey.one_hot = survey.one_hot && is_one_hot(labels);
    for (const double label : labels) {
      survey.whole = survey.whole && is_whole(label);
      if (survey.values.size() <= kMaxInferredClasses) survey.values.insert(label);
    }
  });
  std::vector<double> own{survey.whole ? 1.0 : 0.0, survey.one_hot ? 1.0 : 0.0};
  own.insert(own.end(), survey.values.begin(), survey.values.end());
  for (const std::vector<double>& shard : data.schema().group->numbers_across_shards(own)) {
    survey.whole = survey.whole && shard[0] != 0;
    survey.one_hot = survey.one_hot && shard[1] != 0;
    survey.values.insert(shard.begin() + 2, shard.end());
  }
  return survey;
}

// A table's flags stay questions of their own, even if each row happens to have just one.
Loss loss_for_columns(const Schema& schema, const LabelSurvey& survey) {
  if (survey.one_hot && !schema.is_table) return Loss::ce;
  return survey.all(is_zero_or_one) ? Loss::bce : Loss::mse;
}

Task task_for_one_output(const LabelSurvey& survey, Loss requested) {
  if (requested == Loss::ce || requested == Loss::mse) return {.loss = requested};
  if (requested == Loss::bce && !survey.whole && survey.all(is_probability)) return {.loss = Loss::bce};
  std::vector<double> classes = survey.two_classes();
  return {.loss = requested == Loss::bce || !classes.empty() ? Loss::bce : Loss::mse, .classes = std::move(classes)};
}

Task task_without_model(const Schema& schema, const LabelSurvey& survey, Loss requested) {
  if (requested == Loss::bce || requested == Loss::mse) return task_for_one_output(survey, requested);
  const std::size_t fewest = requested == Loss::ce ? 2 : 3;
  if (schema.declared_classes >= fewest) return {Loss::ce, schema.declared_classes};
  if (survey.whole && survey.values.size() >= fewest && survey.values.size() <= kMaxInferredClasses) {
    return {Loss::ce, survey.values.size(), {survey.values.begin(), survey.values.end()}};
  }
  if (requested == Loss::automatic) return task_for_one_output(survey, requested);
  refuse(
      "--loss ce finds its classes among 2 to {} distinct whole numbers, which the labels in {} are not; give a "
      "--model with an output for each class, or use --loss mse",
      kMaxInferredClasses, schema.labels_name);
}

bool have_same_axes(std::vector<std::size_t> one, std::vector<std::size_t> other) {
  std::erase(one, 1);
  std::erase(other, 1);
  return one == other;
}

/// The axes of one sample's labels, as PyTorch has them.
std::vector<std::size_t> label_axes_of(const Task& task) {
  return axes_of({task.loss == Loss::ce ? 1 : task.outputs, task.height, task.width});
}

bool has_labels_with_channels_last(const Schema& schema, const Task& task) {
  return task.loss != Loss::ce && task.shape().is_image() && !have_same_axes(schema.label_axes, label_axes_of(task)) &&
         have_same_axes(schema.label_axes, {task.height, task.width, task.outputs});
}

// A flat row of labels is taken in PyTorch's order.
void check_shaped_labels(const Schema& schema, const Task& task) {
  if (schema.label_columns == task.target_columns() &&
      (schema.label_axes.size() <= 1 || have_same_axes(schema.label_axes, label_axes_of(task)) ||
       has_labels_with_channels_last(schema, task)))
    return;
  const std::string classes =
      task.width > 0 ? fmt::format("{}x{}", task.height, task.width) : fmt::to_string(task.height);
  refuse(
      "the model gives {} for each sample, and {} has {} labels; ce takes the shape {}, with a class in each, and bce "
      "and mse a value for each output{}",
      task.shape().text(), schema.labels_name,
      schema.label_axes.size() > 1 ? fmt::to_string(fmt::join(schema.label_axes, "x"))
                                   : fmt::to_string(schema.label_columns),
      classes,
      schema.label_columns <= task.outputs
          ? ". For labels of a whole sample, end the model in a dense layer, such as auto, or in avgpool"
          : "");
}

// A mask with a third value, or an image in bytes, would silently become the target of a regression.
void refuse_whole_numbers(const Schema& schema, const LabelSurvey& survey, Shape output) {
  if (!survey.whole || survey.all(is_zero_or_one) || (output.channels == 1 && survey.values.size() <= 2)) return;
  refuse(
      "the model gives {}, and the labels in {} are whole numbers such as {} and {}. For classes, of which -100 is "
      "left out, give the model an output for each. For quantities, add --loss mse, and scale pixels to between 0 and "
      "1",
      output.text(), schema.labels_name, *survey.values.begin(), *survey.values.rbegin());
}

void check_fit(const Schema& schema, const Task& task) {
  if (task.positions() > 1) check_shaped_labels(schema, task);
  if (task.loss == Loss::ce && (task.outputs < 2 || task.outputs > kMaxClasses)) {
    refuse(
        "--loss ce takes from 2 to {} outputs, one for each class, and the model has {}; one output goes with bce or "
        "mse",
        format_count(kMaxClasses), format_count(task.outputs));
  }
  if (schema.label_columns == task.outputs || schema.label_columns == task.target_columns()) return;
  refuse("{} has {} in a row, but the model has {}; end the model in {}{}", schema.labels_name,
         format_count(schema.label_columns, "label"), format_count(task.outputs, "output"), schema.label_columns,
         schema.label_columns == 1 ? ", or use --loss ce if the labels are classes" : "");
}

float encode_class(const Schema& schema, const Task& task, RowId row, double label) {
  const auto found = std::ranges::lower_bound(task.classes, label);
  if (found != task.classes.end() && *found == label) return static_cast<float>(found - task.classes.begin());
  refuse_label(schema, row, label,
               fmt::format("that is none of the {} classes that the model is trained on ({} to {})",
                           task.classes.size(), task.classes.front(), task.classes.back()));
}

float encode_label(const Schema& schema, const Task& task, RowId row, double label) {
  if (!task.classes.empty()) return encode_class(schema, task, row, label);
  if (task.loss == Loss::ce && task.positions() > 1 && label == kIgnoredClass) return kIgnoredClass;
  if (task.loss == Loss::ce && !(is_whole(label) && label >= 0 && label < static_cast<double>(task.outputs))) {
    refuse_label(
        schema, row, label,
        fmt::format("the model's {} outputs take whole numbers from 0 to {}; {}", task.outputs, task.outputs - 1,
                    task.positions() > 1
                        ? "renumber the classes, or to leave a pixel or token out of the loss, label it -100"
                        : "renumber the classes, or change the width of the model's last layer"));
  }
  if (task.loss == Loss::bce && !is_probability(label)) {
    refuse_label(schema, row, label, "bce takes two classes, or probabilities from 0 to 1; use --loss ce or mse");
  }
  return static_cast<float>(label);
}

float encode_one_hot(const Schema& schema, RowId row, std::span<const double> labels) {
  if (is_one_hot(labels)) return static_cast<float>(std::ranges::find(labels, 1.0) - labels.begin());
  refuse("row {} (counting from 0) of {} is not one-hot: ce takes a single 1 among zeros; use --loss bce or mse", row,
         schema.labels_name);
}

Task task_for_names(const Schema& schema, Loss requested, std::optional<std::size_t> outputs) {
  const std::vector<std::string>& names = schema.encoding.class_names;
  const std::string what = fmt::format("the labels in {} are names ({})", schema.labels_name, format_list(names));
  if (requested == Loss::mse) refuse("{}, and --loss mse takes numbers; leave it out", what);
  if (names.size() == 1) refuse("{}, all the same; name another --label-column", what);
  if (names.size() == 2 && requested != Loss::ce && outputs.value_or(1) == 1) return {Loss::bce, 1, {0, 1}};
  if (requested == Loss::bce) refuse("{}, and --loss bce takes two classes and one output; use --loss ce", what);
  if (outputs.value_or(names.size()) != names.size()) {
    refuse("{}, but the model has {}; end it in {}", what, format_count(*outputs, "output"), names.size());
  }
  Task task{Loss::ce, names.size()};
  for (std::size_t i = 0; i < names.size(); ++i) task.classes.push_back(static_cast<double>(i));
  return task;
}

Task choose_task(const Schema& schema, const LabelSurvey& survey, Loss requested, std::optional<std::size_t> outputs) {
  if (!schema.encoding.class_names.empty()) return task_for_names(schema, requested, outputs);
  const bool automatic = requested == Loss::automatic;
  if (schema.label_columns > 1) {
    return {automatic ? loss_for_columns(schema, survey) : requested, outputs.value_or(schema.label_columns)};
  }
  if (!outputs) return task_without_model(schema, survey, requested);
  if (*outputs == 1) return task_for_one_output(survey, requested);
  return {automatic ? Loss::ce : requested, *outputs};
}

}  // namespace

Task infer_task(const Dataset& data, Loss requested, std::optional<std::size_t> outputs, Monitor& monitor) {
  Task task = choose_task(data.schema(), survey_labels(data, monitor), requested, outputs);
  check_fit(data.schema(), task);
  return task;
}

Task infer_shaped_task(const Dataset& data, Loss requested, Shape output, Monitor& monitor) {
  const Schema& schema = data.schema();
  const bool are_classes = output.channels > 1 && schema.label_columns == output.pixels();
  Task task{requested == Loss::automatic && are_classes ? Loss::ce : requested, output.channels};
  if (task.loss != Loss::ce) {
    const LabelSurvey survey = survey_labels(data, monitor);
    if (requested == Loss::automatic) refuse_whole_numbers(schema, survey, output);
    if (output.channels == 1) task = task_for_one_output(survey, requested);
    if (task.loss == Loss::automatic) task.loss = survey.all(is_zero_or_one) ? Loss::bce : Loss::mse;
  }
  task.height = output.height;
  task.width = output.width;
  check_fit(schema, task);
  return task;
}

std::vector<float> encode_targets(const Dataset& data, const Task& task, MemoryBudget& memory, Monitor& monitor) {
  const Schema& schema = data.schema();
  check_fit(schema, task);
  memory.reserve(static_cast<double>(data.rows()) * static_cast<double>(task.target_columns()) * sizeof(float),
                 "the labels of " + schema.labels_name);
  std::vector<float> targets;
  targets.reserve(data.rows() * task.target_columns());
  const Shape order = task.loss == Loss::ce || has_labels_with_channels_last(schema, task) ? Shape() : task.shape();
  scan_finite_labels(data, monitor, [&](RowId row, std::span<const double> labels) {
    if (labels.size() > task.target_columns()) return targets.push_back(encode_one_hot(schema, row, labels));
    for (std::size_t at = 0; at < labels.size(); ++at)
      targets.push_back(encode_label(schema, task, row, labels[place_in_pytorch(order, at)]));
  });
  const auto is_left_out = [](float target) { return target == kIgnoredClass; };
  if (task.loss == Loss::ce && !targets.empty() && std::ranges::all_of(targets, is_left_out))
    refuse("{} has only the label -100, and so nothing to learn or score", schema.labels_name);
  return targets;
}

}  // namespace lockstep
