#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "data/dataset.hpp"
#include "data/table/survey.hpp"

namespace lockstep {

/// A float's bits. NaNs stand for a missing cell and for the column's words, so that one pass suffices: a column's
/// type is not known until all shards have been read.
using Cell = std::uint32_t;
inline constexpr Cell kMissingCell = 0x7fc00000;
inline constexpr Cell kFirstWord = kMissingCell + 1;
inline bool holds_word(Cell cell) { return static_cast<std::int32_t>(cell) > std::int32_t{kMissingCell}; }

inline constexpr std::size_t kMostCategories = 10'000;

/// A row is a Cell for each column, and then the label again as a double.
inline std::size_t cells_in_row(const TableSurvey& survey) {
  return survey.columns.size() + sizeof(double) / sizeof(Cell);
}

/// Bytes without pointers, for `ParsedTable` to view.
Buffer parse_tables(const DataSource& source, std::span<const std::string> files, MemoryBudget& memory,
                    Monitor& monitor);

struct ParsedTable {
  explicit ParsedTable(std::span<const std::byte> bytes);

  TableSurvey survey;
  std::span<const Cell> cells;
  std::vector<std::string_view> kept_cells;  ///< Row by row.
};

}  // namespace lockstep
