#include "data/synthetic.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>
#include <vector>

#include "core/error.hpp"
#include "core/text.hpp"
#include "data/array_dataset.hpp"
#include "data/text/merges.hpp"
#include "kernels/random.hpp"

namespace lockstep {
namespace {

constexpr std::uint64_t kMaxSyntheticClasses = 100'000;

enum class Stream : std::uint64_t { directions = 0, train_rows = 1, test_rows = 2 };

RandomKey key_of(Stream stream) {
  return random_key(0, RandomUse::synthetic_data).fork(static_cast<std::uint64_t>(stream));
}

struct Sizes {
  std::uint64_t rows;
  std::uint64_t features;
  std::uint64_t classes;
  Shape shape;
};

using SyntheticSettings = std::map<std::string_view, std::string_view>;

SyntheticSettings parse_settings(std::string_view data, std::span<const std::string_view> keys,
                                 std::string_view example) {
  SyntheticSettings settings;
  const std::size_t colon = data.find(':');
  for (const std::string_view setting : split(colon == std::string_view::npos ? "" : data.substr(colon + 1), ',')) {
    if (setting.empty()) continue;
    const std::vector<std::string_view> sides = split(setting, '=');
    if (sides.size() != 2) refuse("synthetic data takes settings such as {}, not '{}'", example, setting);
    const std::string_view key = keys[parse_choice(sides[0], keys, "a setting of synthetic data")];
    if (!settings.emplace(key, sides[1]).second) refuse("'{}' sets {} twice", data, key);
  }
  return settings;
}

std::uint64_t count_in(const SyntheticSettings& settings, std::string_view key, std::uint64_t default_value) {
  const std::uint64_t count =
      settings.contains(key) ? parse_count(settings.at(key), fmt::format("synthetic data's {}", key)) : default_value;
  if (count == 0) refuse("synthetic data's {} must be at least 1, not 0", key);
  return count;
}

Sizes parse_sizes(std::string_view data) {
  constexpr auto kKeys = std::to_array<std::string_view>({"rows", "features", "classes", "shape"});
  const SyntheticSettings settings = parse_settings(data, kKeys, "rows=1024,features=10,classes=2");
  Sizes sizes{count_in(settings, "rows", 1024), count_in(settings, "features", 10), count_in(settings, "classes", 2)};
  if (settings.contains("shape")) {
    if (settings.contains("features")) refuse("'{}' sets both features and shape; give one of them", data);
    sizes.shape = parse_image_shape(settings.at("shape"), "synthetic data's shape");
    sizes.features = sizes.shape.size();
  }
  if (sizes.classes < 2 || sizes.classes > kMaxSyntheticClasses) {
    refuse("synthetic data has from 2 to {} classes, not {}", format_count(kMaxSyntheticClasses),
           format_count(sizes.classes));
  }
  return sizes;
}

void fill_uniform(std::span<float> values, RandomKey key) {
  for (std::size_t index = 0; index < values.size(); ++index) values[index] = 2 * key.uniform(index) - 1;
}

// Separate sums let the loop be vectorised, yet add in an order that no host changes.
float dot(std::span<const float> left, std::span<const float> right) {
  constexpr std::size_t kLanes = 32;
  std::array<float, kLanes> sums{};
  const std::size_t whole = left.size() / kLanes * kLanes;
  for (std::size_t start = 0; start < whole; start += kLanes) {
    for (std::size_t lane = 0; lane < kLanes; ++lane) sums[lane] += left[start + lane] * right[start + lane];
  }
  const float head = whole == 0 ? 0 : std::accumulate(sums.begin(), sums.end(), 0.0F);
  return std::inner_product(left.subspan(whole).begin(), left.end(), right.subspan(whole).begin(), head);
}

// The directions have one length and come in opposite pairs, so that the classes are about equally common.
class HiddenRule {
 public:
  HiddenRule(const Sizes& sizes, Monitor& monitor) : classes_(sizes.classes), directions_((classes_ + 1) / 2) {
    for (std::size_t pair = 0; pair < directions_.size(); ++pair) {
      std::vector<float>& direction = directions_[pair];
      direction.resize(sizes.features);
      fill_uniform(direction, key_of(Stream::directions).fork(pair));
      const float length = std::sqrt(dot(direction, direction));
      for (float& value : direction) value /= length;
      monitor.progress();
    }
  }

  std::uint32_t classify(std::span<const float> row) const {
    std::uint32_t best = 0;
    float best_score = -std::numeric_limits<float>::infinity();
    float score = 0;
    for (std::uint32_t label = 0; label < classes_; ++label) {
      score = label % 2 == 0 ? dot(directions_[label / 2], row) : -score;
      if (score > best_score) {
        best = label;
        best_score = score;
      }
    }
    return best;
  }

 private:
  std::uint64_t classes_;
  std::vector<std::vector<float>> directions_;
};

}  // namespace

bool is_synthetic(std::string_view data) { return lower_case(split(data, ':').front()) == "synthetic"; }

std::unique_ptr<Dataset> make_synthetic(std::string_view data, Split which, MemoryBudget& memory, Monitor& monitor) {
  const Sizes sizes = parse_sizes(data);
  const double stored_rows = static_cast<double>(sizes.rows) + static_cast<double>(sizes.classes) / 2;
  memory.reserve(stored_rows * (static_cast<double>(sizes.features) + 1) * sizeof(float), data);

  monitor.phase("making synthetic data");
  Schema schema{.name = "synthetic",
                .labels_name = "synthetic",
                .storage = "float32",
                .declared_classes = sizes.classes,
                .stored_shape = sizes.shape,
                .has_channels_last = true};
  const ArrayLayout feature_layout{ElementType::float32, {sizes.rows, sizes.features}};
  const ArrayLayout label_layout{ElementType::uint32, {sizes.rows}};
  Buffer features = allocate_host(feature_layout.checked_bytes(schema.name));
  Buffer labels = allocate_host(label_layout.checked_bytes(schema.name));

  const HiddenRule rule(sizes, monitor);
  const RandomKey key = key_of(which == Split::train ? Stream::train_rows : Stream::test_rows);
  for (std::uint64_t row = 0; row < sizes.rows; ++row) {
    const std::span<float> values = features.floats().subspan(row * sizes.features, sizes.features);
    fill_uniform(values, key.fork(row));
    labels.as<std::uint32_t>()[row] = rule.classify(values);
    monitor.progress();
  }
  return make_array_dataset(std::move(schema), {feature_layout, StoredBytes(std::move(features))},
                            {label_layout, StoredBytes(std::move(labels))});
}

// Each token is one of four that the one before allows, so a model can reach a loss of log(4).
SyntheticTokens make_synthetic_tokens(std::string_view data, Split which, MemoryBudget& memory, Monitor& monitor) {
  constexpr std::uint64_t kChoices = 4;
  const SyntheticSettings settings =
      parse_settings(data, std::to_array<std::string_view>({"tokens", "vocabulary"}), "tokens=65536,vocabulary=256");
  const std::uint64_t count = count_in(settings, "tokens", 65'536);
  const std::uint64_t vocabulary = count_in(settings, "vocabulary", 256);
  if (vocabulary > kMaxVocabulary) refuse("synthetic data's vocabulary is at most {}", format_count(kMaxVocabulary));
  memory.reserve(static_cast<double>(count) * sizeof(std::int32_t), data);
  monitor.phase("making synthetic data");
  Buffer ids = allocate_host(count * sizeof(std::int32_t));
  const RandomKey rule = key_of(Stream::directions);
  const RandomKey choices = key_of(which == Split::train ? Stream::train_rows : Stream::test_rows);
  for (std::uint64_t at = 0, last = 0; at < count; ++at, monitor.progress()) {
    last = rule.bits(last * kChoices + choices.bits(at) % kChoices) % vocabulary;
    ids.as<std::int32_t>()[at] = static_cast<std::int32_t>(last);
  }
  return {std::move(ids), vocabulary};
}

}  // namespace lockstep
