#include "data/tfrecord/example.hpp"

#include <algorithm>
#include <utility>

#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

std::string_view name_at(const tf::NamedFeature* feature) { return feature->name(); }

}  // namespace

void ExampleParser::parse(std::string_view record) {
  features_.clear();
  if (!std::in_range<int>(record.size()) || !example_.ParseFromArray(record.data(), static_cast<int>(record.size())))
    refuse("it is not a tf.train.Example");
  for (const tf::NamedFeature& feature : example_.features().entries()) features_.push_back(&feature);
  if (features_.empty()) refuse("it has no features; is it a tf.train.Example?");

  // Of a name that comes twice, the last counts, and so comes first here.
  std::ranges::reverse(features_);
  std::ranges::stable_sort(features_, {}, name_at);
  const auto same_name = [](const auto* one, const auto* other) { return one->name() == other->name(); };
  features_.erase(std::unique(features_.begin(), features_.end(), same_name), features_.end());
}

const tf::NamedFeature& ExampleParser::feature(std::string_view name) const {
  const auto found = std::ranges::lower_bound(features_, name, {}, name_at);
  if (found != features_.end() && name_at(*found) == name) return **found;
  std::vector<std::string> names;
  for (const tf::NamedFeature* feature : features_) names.push_back(feature->name());
  refuse("it has no feature '{}', only {}. See --columns and --label-column", name, format_list(names, 20));
}

}  // namespace lockstep
