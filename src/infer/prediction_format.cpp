#include "infer/prediction_format.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <iterator>

#include "cluster/gather.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "data/classes.hpp"
#include "data/npy.hpp"
#include "infer/inference.hpp"
#include "report/csv_cell.hpp"

namespace lockstep {
namespace {

std::string extension_of(const std::string& path) {
  return lower_case(std::filesystem::path(path).extension().string());
}

double sigmoid_of(double logit) { return 1 / (1 + std::exp(-logit)); }

}  // namespace

void PredictionFormat::check(const PredictOptions& options) {
  if (options.output.empty()) refuse("--output is missing; name a .csv or .npy file, or for a language model .jsonl");
  const std::string extension = extension_of(options.output);
  if (extension != ".csv" && extension != ".npy")
    refuse("--output is {}; its name must end in .csv or .npy, or for a language model .jsonl", options.output);
  if (extension == ".npy" && !options.keep_columns.empty()) refuse("--keep-columns needs a .csv file as --output");
}

PredictionFormat::PredictionFormat(const PredictOptions& options, const ModelDescription& model, const Dataset& data)
    : task_(model.task),
      data_(data),
      is_npy_(extension_of(options.output) == ".npy"),
      kept_columns_(data.schema().is_table ? data.schema().kept_columns : options.keep_columns),
      label_names_(model.encoding.several_labels),
      class_names_(class_names(model.task, model.encoding)),
      probabilities_(std::max(class_names_.size(), task_.outputs)) {
  if (task_.positions() > 1 && !is_npy_)
    refuse("the model gives {} for each sample, so --output must be a .npy file", task_.shape().text());
  if (!kept_columns_.empty() && data.schema().encoding.columns.empty()) {
    refuse("--keep-columns needs named columns, which {} does not have", data.schema().name);
  }
}

std::string PredictionFormat::header(std::uint64_t rows) const {
  const bool are_values = task_.loss == Loss::mse;
  if (task_.positions() > 1) return npy_header("<f4", rows, axes_of(task_.shape()));
  const std::size_t columns = probabilities_.size();
  if (is_npy_) return npy_header(are_values ? "<f4" : "<f8", rows, {&columns, columns > 1 ? 1U : 0U});
  std::vector<std::string> names = kept_columns_;
  if (data_.schema().is_streamed) names.emplace_back("path");
  if (!class_names_.empty() || task_.outputs == 1) {
    names.emplace_back("prediction");
    for (const std::string& name : class_names_) names.push_back("probability_" + name);
  } else {
    for (std::size_t i = 0; i < task_.outputs; ++i)
      names.push_back((are_values ? "prediction_" : "probability_") +
                      (label_names_.empty() ? std::to_string(i) : label_names_[i]));
  }
  std::ranges::transform(names, names.begin(), csv_cell);
  return fmt::format("{}\n", fmt::join(names, ","));
}

void PredictionFormat::find_probabilities(std::span<const float> logits) {
  if (task_.loss == Loss::ce) {
    const double largest = std::ranges::max(logits);
    double sum = 0;
    for (std::size_t i = 0; i < logits.size(); ++i) sum += probabilities_[i] = std::exp(logits[i] - largest);
    for (double& probability : probabilities_) probability /= sum;
  } else if (logits.size() == 1) {
    probabilities_ = {sigmoid_of(-logits[0]), sigmoid_of(logits[0])};
  } else {
    std::ranges::transform(logits, probabilities_.begin(), sigmoid_of);
  }
}

void PredictionFormat::append_blank(RowId row, std::string& bytes) const {
  const std::size_t count = probabilities_.size();
  if (!is_npy_) {
    bytes += csv_cell(data_.path_of(row)) + std::string(count + (class_names_.empty() ? 0 : 1), ',') + '\n';
  } else if (task_.loss == Loss::mse) {
    bytes += as_text<float>(std::vector(count, std::numeric_limits<float>::quiet_NaN()));
  } else {
    bytes += as_text<double>(std::vector(count, std::numeric_limits<double>::quiet_NaN()));
  }
}

// The shape is the model's, so one logit gives only the probability of the later class.
void PredictionFormat::append_shaped(RowId row, std::span<const float> outputs, std::string& bytes) {
  std::vector<float> values(outputs.size(), std::numeric_limits<float>::quiet_NaN());
  for (std::size_t first = 0; first < outputs.size() && !data_.is_placeholder(row); first += task_.outputs) {
    const std::span<const float> own = outputs.subspan(first, task_.outputs);
    if (task_.loss != Loss::mse) find_probabilities(own);
    const std::span<const double> probabilities = std::span(probabilities_).last(own.size());
    for (std::size_t i = 0; i < own.size(); ++i)
      values[place_in_pytorch(task_.shape(), first + i)] =
          task_.loss == Loss::mse ? own[i] : static_cast<float>(probabilities[i]);
  }
  bytes += as_text<float>(values);
}

void PredictionFormat::append(RowId row, std::span<const float> outputs, std::string& bytes) {
  const bool are_values = task_.loss == Loss::mse;
  if (task_.positions() > 1) return append_shaped(row, outputs, bytes);
  if (data_.is_placeholder(row)) return append_blank(row, bytes);
  if (!are_values) find_probabilities(outputs);
  if (is_npy_) {
    bytes += are_values ? as_text(outputs) : as_text<double>(probabilities_);
    return;
  }
  for (std::size_t column = 0; column < kept_columns_.size(); ++column)
    bytes += csv_cell(data_.kept_text(row, column)) + ',';
  if (data_.schema().is_streamed) bytes += csv_cell(data_.path_of(row)) + ',';
  if (!class_names_.empty()) bytes += csv_cell(class_names_[predicted_class(outputs)]) + ',';
  if (are_values) {
    fmt::format_to(std::back_inserter(bytes), "{}\n", fmt::join(outputs, ","));
  } else {
    fmt::format_to(std::back_inserter(bytes), "{}\n", fmt::join(probabilities_, ","));
  }
}

}  // namespace lockstep
