#include "data/classes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <numeric>

#include "core/error.hpp"
#include "core/text.hpp"
#include "core/unicode.hpp"
#include "data/table/cells.hpp"

namespace lockstep {
namespace {

double label_of(const Task& task, std::size_t index) {
  return task.classes.empty() ? static_cast<double>(index) : task.classes[index];
}

}  // namespace

std::vector<std::string> class_names(const Task& task, const Encoding& encoding) {
  if (task.loss == Loss::ce && encoding.several_labels.size() == task.outputs) return encoding.several_labels;
  std::map<double, std::string> padded;
  for (const std::string& text : encoding.padded_labels) padded.emplace(number_in(text).value_or(0), text);
  std::vector<std::string> names;
  for (std::size_t index = 0; index < task.class_count(); ++index) {
    const double label = label_of(task, index);
    const bool is_named = label >= 0 && label < static_cast<double>(encoding.class_names.size());
    if (is_named) {
      names.push_back(encoding.class_names[static_cast<std::size_t>(label)]);
    } else {
      names.push_back(padded.contains(label) ? padded.at(label) : fmt::to_string(label));
    }
  }
  return names;
}

std::vector<std::string> output_names(const Task& task, const Encoding& encoding) {
  std::vector<std::string> names = class_names(task, encoding);
  if (names.size() == 2 && task.outputs == 1) names.erase(names.begin());  // The logit is the later class's.
  return names;
}

std::size_t find_positive_class(const std::string& wanted, const Task& task, const Encoding& encoding) {
  if (task.class_count() != 2) {
    refuse("--positive-class is for two classes, and this model has {}; leave it out",
           task.class_count() == 0 ? "none" : format_count(task.class_count()));
  }
  const std::vector<std::string> names = class_names(task, encoding);
  if (const auto found = std::ranges::find(names, wanted); found != names.end()) return found - names.begin();
  for (const std::size_t index : {0, 1}) {
    if (casefold(names[index]) == casefold(trim(wanted)) || '\'' + names[index] + '\'' == wanted) return index;
    if (encoding.class_names.empty() && number_in(trim(wanted)) == label_of(task, index)) return index;
  }
  refuse("--positive-class is '{}', but the classes are '{}' and '{}'", wanted, names[0], names[1]);
}

std::vector<std::vector<double>> class_counts_by_shard(std::span<const float> targets, std::size_t classes,
                                                       ReadingGroup& group) {
  std::vector<double> own(classes);
  for (const float target : targets) {
    if (!is_ignored(target)) ++own[class_of(target)];
  }
  return group.numbers_across_shards(own);
}

std::vector<std::uint64_t> class_counts(std::span<const float> targets, std::size_t classes, ReadingGroup& group) {
  std::vector<std::uint64_t> counts(classes);
  for (const std::vector<double>& shard : class_counts_by_shard(targets, classes, group)) {
    for (std::size_t index = 0; index < classes; ++index) counts[index] += static_cast<std::uint64_t>(shard[index]);
  }
  return counts;
}

std::vector<float> balanced_weights(std::span<const std::uint64_t> counts) {
  const auto rows = static_cast<double>(std::reduce(counts.begin(), counts.end()));
  const auto classes = static_cast<double>(counts.size() - std::ranges::count(counts, 0U));
  std::vector<float> weights;
  for (const std::uint64_t count : counts) {
    weights.push_back(count == 0 ? 0 : static_cast<float>(rows / (classes * static_cast<double>(count))));
  }
  return weights;
}

}  // namespace lockstep
