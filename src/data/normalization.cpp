#include "data/normalization.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/error.hpp"
#include "data/scan.hpp"

namespace lockstep {
namespace {

void refuse_non_finite(const Schema& schema, RowId row, std::span<const float> values) {
  const auto bad = std::ranges::find_if(values, [](float value) { return !std::isfinite(value); });
  if (bad == values.end()) return;
  refuse("{} has {} in row {}, column {} (counting from 0), so it cannot be standardised; fill in or drop that row",
         schema.name, *bad, row, bad - values.begin());
}

// Chan's formula, in the order of the shards. It replaces this shard's figures with those of all, and returns the rows.
double merge_shards(const Dataset& data, std::vector<double>& mean, std::vector<double>& squares) {
  ReadingGroup& group = *data.schema().group;
  const std::vector<std::uint64_t> rows = rows_by_shard(data);
  const std::vector<std::vector<double>> means = group.numbers_across_shards(mean);
  const std::vector<std::vector<double>> all_squares = group.numbers_across_shards(squares);
  std::ranges::fill(squares, 0);
  std::ranges::fill(mean, 0);
  double total = 0;
  for (std::size_t shard = 0; shard < rows.size(); ++shard) {
    if (rows[shard] == 0) continue;
    const double before = std::exchange(total, total + static_cast<double>(rows[shard]));
    const double weight = static_cast<double>(rows[shard]) / total;
    for (std::size_t column = 0; column < mean.size(); ++column) {
      const double distance = means[shard][column] - mean[column];
      mean[column] += distance * weight;
      squares[column] += all_squares[shard][column] + distance * distance * before * weight;
    }
  }
  return total;
}

/// Welford's method, which keeps its digits when a mean is far larger than its deviation.
class Moments {
 public:
  explicit Moments(std::size_t columns) : mean_(columns), squares_(columns) {}

  /// Rows come in order, from 0.
  template <class Value>
  void add(RowId row, std::span<const Value> values) {
    const double weight = 1 / static_cast<double>(row + 1);
    for (std::size_t column = 0; column < values.size(); ++column) {
      const double distance = values[column] - mean_[column];
      mean_[column] += distance * weight;
      squares_[column] += distance * (values[column] - mean_[column]);
    }
  }

  Normalization over_all_shards(const Dataset& data) && {
    const double rows = merge_shards(data, mean_, squares_);
    Normalization fitted{.kind = Normalize::standard};
    for (std::size_t column = 0; column < mean_.size(); ++column) {
      const auto deviation = static_cast<float>(std::sqrt(squares_[column] / rows));
      fitted.mean.push_back(static_cast<float>(mean_[column]));
      fitted.deviation.push_back(std::isnormal(deviation) ? deviation : 1);
    }
    return fitted;
  }

 private:
  std::vector<double> mean_;
  std::vector<double> squares_;
};

Normalization fit_standard(const Dataset& data, Monitor& monitor) {
  monitor.phase("measuring the features of " + data.schema().name);
  Moments moments(data.schema().features);
  scan_features(data, monitor, [&](RowId row, std::span<const float> values) {
    refuse_non_finite(data.schema(), data.row_in_source(row), values);
    moments.add(row, values);
  });
  return std::move(moments).over_all_shards(data);
}

}  // namespace

void Normalization::apply(std::span<float> rows) const {
  if (kind == Normalize::bytes) {
    for (float& value : rows) value /= 255;
  } else if (kind == Normalize::standard) {
    const std::size_t features = mean.size();
    for (std::size_t start = 0; start < rows.size(); start += features) {
      const std::span<float> row = rows.subspan(start, features);
      for (std::size_t column = 0; column < features; ++column)
        row[column] = (row[column] - mean[column]) / deviation[column];
    }
  }
}

Normalization fit_normalization(Normalize requested, const Dataset& data, Monitor& monitor) {
  if (requested == Normalize::automatic && data.schema().is_table) requested = Normalize::standard;
  if (requested == Normalize::standard) return fit_standard(data, monitor);
  if (requested != Normalize::automatic) return {.kind = requested};
  return {.kind = data.schema().holds_pixels ? Normalize::bytes : Normalize::none};
}

Normalization measure_labels(const Dataset& data, Monitor& monitor) {
  monitor.phase("measuring the labels of " + data.schema().labels_name);
  Moments moments(data.schema().label_columns);
  scan_labels(data, monitor, [&](RowId row, std::span<const double> labels) { moments.add(row, labels); });
  return std::move(moments).over_all_shards(data);
}

}  // namespace lockstep
