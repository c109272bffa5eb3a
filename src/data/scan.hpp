#pragma once

#include <algorithm>
#include <numeric>
#include <span>
#include <vector>

#include "data/dataset.hpp"

namespace lockstep {

/// Calls `visit(id, values)` for each row in file order, holding only a block of rows at a time.
template <class Value, class Visit>
void scan_rows(const Dataset& data, void (Dataset::*gather)(std::span<const RowId>, std::span<Value>) const,
               std::size_t columns, Monitor& monitor, Visit visit) {
  constexpr std::size_t kBlockValues = std::size_t{1} << 15;
  if (data.rows() == 0 || columns == 0) return;
  std::vector<RowId> ids(std::clamp<std::uint64_t>(kBlockValues / columns, 1, data.rows()));
  std::vector<Value> block(ids.size() * columns);
  for (RowId first = 0; first < data.rows(); first += ids.size()) {
    ids.resize(std::min<std::uint64_t>(ids.size(), data.rows() - first));
    std::iota(ids.begin(), ids.end(), first);
    (data.*gather)(ids, std::span(block).first(ids.size() * columns));
    for (const RowId id : ids) visit(id, std::span<const Value>(block).subspan((id - first) * columns, columns));
    monitor.progress();
  }
}

template <class Visit>
void scan_features(const Dataset& data, Monitor& monitor, Visit visit) {
  scan_rows(data, &Dataset::gather, data.schema().features, monitor, visit);
}

template <class Visit>
void scan_labels(const Dataset& data, Monitor& monitor, Visit visit) {
  scan_rows(data, &Dataset::gather_labels, data.schema().label_columns, monitor, visit);
}

}  // namespace lockstep
