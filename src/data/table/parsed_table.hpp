#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "data/dataset.hpp"

namespace lockstep {

/// A float's bits. NaNs stand for a missing cell and for the column's words, so that one pass suffices: a column's
/// type is not known until all shards have been read.
using Cell = std::uint32_t;
inline constexpr Cell kMissingCell = 0x7fc00000;
inline constexpr Cell kFirstWord = kMissingCell + 1;
inline bool holds_word(Cell cell) { return static_cast<std::int32_t>(cell) > std::int32_t{kMissingCell}; }

inline constexpr std::size_t kMostCategories = 10'000;

struct ColumnSurvey {
  std::string name;
  std::uint64_t numbers = 0;
  std::uint64_t missing = 0;
  double sum = 0;
  std::vector<std::string> words;  ///< Distinct, in the order met.
  std::string first_word_place;
};

/// What one rank's files hold.
struct TableSurvey {
  std::uint64_t rows = 0;
  std::vector<ColumnSurvey> columns;  ///< The features, then the label if it is needed. None if the files are empty.
  std::vector<std::string> notes;

  /// A row is a Cell for each column, and then the label again as a double.
  std::size_t row_cells() const { return columns.size() + sizeof(double) / sizeof(Cell); }
};

std::string to_bytes(const TableSurvey& survey);
TableSurvey survey_from_bytes(std::string_view bytes);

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
