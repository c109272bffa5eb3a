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

  Normalization over_all_shards(const Dataset& data, bool in_doubles = false) && {
    const double rows = merge_shards(data, mean_, squares_);
    Normalization fitted{.kind = Normalize::standard, .in_doubles = in_doubles};
    for (std::size_t column = 0; column < mean_.size(); ++column) {
      fitted.mean.push_back(in_doubles ? mean_[column] : static_cast<float>(mean_[column]));
      fitted.stddev.push_back(static_cast<float>(std::sqrt(squares_[column] / rows)));
    }
    return fitted;
  }

 private:
  std::vector<double> mean_;
  std::vector<double> squares_;
};

Normalization with_constants_unscaled(Normalization fitted) {
  std::ranges::replace_if(fitted.stddev, [](float stddev) { return !std::isnormal(stddev); }, 1.0F);
  return fitted;
}

// A rare category's deviation is tiny, and dividing by it would make that input drown all others. So would the phase of
// a date beyond those in training.
Normalization with_indicators_unscaled(Normalization fitted, const Encoding& encoding) {
  for (std::size_t end = 0; const InputColumn& column : encoding.columns) {
    end += column.width;
    const std::size_t count = column.dates ? column.width - 1 : column.categories.size();
    std::fill_n(fitted.mean.data() + end - count, count, 0.0);
    std::fill_n(fitted.stddev.data() + end - count, count, 1.0F);
  }
  return fitted;
}

Normalization pooled_by_channel(const Normalization& of_features, Shape shape) {
  Normalization pooled{.kind = Normalize::standard};
  for (std::size_t channel = 0; channel < shape.channels; ++channel) {
    const auto mean_of = [&](const auto& term) {
      double sum = 0;
      for (std::size_t feature = channel; feature < shape.size(); feature += shape.channels) sum += term(feature);
      return sum / static_cast<double>(shape.pixels());
    };
    const double mean = mean_of([&](std::size_t feature) { return of_features.mean[feature]; });
    const double variance = mean_of([&](std::size_t feature) {
      return std::pow(of_features.stddev[feature], 2) + std::pow(of_features.mean[feature] - mean, 2);
    });
    pooled.mean.push_back(static_cast<float>(mean));
    pooled.stddev.push_back(static_cast<float>(std::sqrt(variance)));
  }
  return pooled;
}

// Whether some feature's mean is so many deviations from 0 that a float would keep under 14 bits of its variation.
// A constant feature is exempt only if it was measured in doubles, since floats may have rounded its variation away.
bool lies_far_from_zero(const Normalization& fitted) {
  constexpr double kMaxStddevs = 1024;
  for (std::size_t column = 0; column < fitted.mean.size(); ++column) {
    if (fitted.in_doubles && fitted.stddev[column] == 0) continue;
    if (std::abs(fitted.mean[column]) > kMaxStddevs * fitted.stddev[column]) return true;
  }
  return false;
}

bool any_shard_holds_doubles(const Schema& schema) {
  return std::ranges::count(schema.group->across_shards(schema.holds_doubles ? "yes" : "no"), "yes") > 0;
}

// In floats where they do, so that a table and its float32 array give the same model.
Normalization measure_features(const Dataset& data, Monitor& monitor) {
  const Schema& schema = data.schema();
  monitor.phase("measuring the features of " + schema.name);
  Moments of_floats(schema.features);
  scan_features(data, monitor, [&](RowId row, std::span<const float> values) {
    refuse_non_finite(schema, data.row_in_source(row), values);
    of_floats.add(row, values);
  });
  Normalization rounded = std::move(of_floats).over_all_shards(data);
  if (!lies_far_from_zero(rounded) || !any_shard_holds_doubles(schema)) return rounded;

  Moments of_doubles(schema.features);
  scan_rows(data, &Dataset::gather_doubles, schema.features, monitor,
            [&](RowId row, std::span<const double> values) { of_doubles.add(row, values); });
  Normalization exact = std::move(of_doubles).over_all_shards(data, /*in_doubles=*/true);
  return lies_far_from_zero(exact) ? exact : rounded;
}

}  // namespace

Normalization Normalization::for_data(const Schema& schema) const {
  Normalization scaled = *this;
  if (!is_of_unit_pixels || !schema.holds_pixels) return scaled;
  for (double& value : scaled.mean) value *= 255;
  for (float& value : scaled.stddev) value *= 255;
  return scaled;
}

UnitPixelFigures Normalization::for_unit_pixels(std::size_t channels) const {
  UnitPixelFigures figures{std::vector(channels, 0.0), std::vector(channels, kind == Normalize::bytes ? 1 : 1 / 255.0)};
  for (std::size_t channel = 0; kind == Normalize::standard && channel < channels; ++channel) {
    const double unit = is_of_unit_pixels ? 1 : 255;
    figures.mean[channel] = mean[channel] / unit;
    figures.stddev[channel] = stddev[channel] / unit;
  }
  return figures;
}

void Normalization::gather(const Dataset& data, std::span<const RowId> ids, std::span<float> inputs) const {
  if (!in_doubles) {
    data.gather(ids, inputs);
    return apply(inputs);
  }
  thread_local std::vector<double> row;
  row.resize(mean.size());
  for (float* input = inputs.data(); const RowId& id : ids) {
    data.gather_doubles({&id, 1}, row);
    for (std::size_t column = 0; column < row.size(); ++column)
      *input++ = static_cast<float>((row[column] - mean[column]) / stddev[column]);
  }
}

void Normalization::apply(std::span<float> rows) const {
  if (kind == Normalize::bytes) {
    for (float& value : rows) value /= 255;
  } else if (kind == Normalize::standard) {
    const std::size_t features = mean.size();
    for (std::size_t start = 0; start < rows.size(); start += features) {
      const std::span<float> row = rows.subspan(start, features);
      for (std::size_t column = 0; column < features; ++column)
        row[column] = (row[column] - static_cast<float>(mean[column])) / stddev[column];
    }
  }
}

Normalize resolve_normalize(Normalize requested, const Schema& schema) {
  if (requested != Normalize::automatic) return requested;
  if (schema.is_table) return Normalize::standard;
  return schema.holds_pixels ? Normalize::bytes : Normalize::none;
}

Normalization fit_normalization(Normalize requested, const Dataset& data, Monitor& monitor) {
  const Normalize kind = resolve_normalize(requested, data.schema());
  if (kind != Normalize::standard) return {.kind = kind};
  const Encoding& encoding = data.schema().encoding;
  const Normalization of_features = measure_features(data, monitor);
  if (encoding.image.shape.is_image())
    return with_constants_unscaled(pooled_by_channel(of_features, encoding.image.shape));
  return with_indicators_unscaled(with_constants_unscaled(of_features), encoding);
}

Normalization measure_labels(const Dataset& data, Monitor& monitor) {
  monitor.phase("measuring the labels of " + data.schema().labels_name);
  Moments moments(data.schema().label_columns);
  scan_labels(data, monitor, [&](RowId row, std::span<const double> labels) { moments.add(row, labels); });
  return with_constants_unscaled(std::move(moments).over_all_shards(data));
}

}  // namespace lockstep
