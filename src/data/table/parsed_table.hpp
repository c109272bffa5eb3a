#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "data/dataset.hpp"
#include "data/table/survey.hpp"

namespace lockstep {

/// A double's bits. NaNs stand for a missing cell, and for the words and spellings in its column's survey, so that one
/// pass suffices: a column's kind is not known until all shards have been read.
using Cell = std::uint64_t;
inline constexpr Cell kMissingCell = 0x7ff8'0000'0000'0000;
inline constexpr Cell kFirstWord = kMissingCell + 1;
inline constexpr Cell kFirstSpelling = kFirstWord + (Cell{1} << 32);

inline bool holds_double(Cell cell) { return static_cast<std::int64_t>(cell) < std::int64_t{kMissingCell}; }
inline bool holds_word(Cell cell) { return cell >= kFirstWord && cell < kFirstSpelling; }

/// Bytes without pointers, for `ParsedTable` to view.
Buffer parse_tables(const DataSource& source, DataFormat format, std::span<const std::string> files,
                    MemoryBudget& memory, Monitor& monitor);

/// One rank's rows. A `place` is that of a column in the survey.
class ParsedTable {
 public:
  /// `exact_cells` is as in `Encoding`.
  ParsedTable(std::span<const std::byte> bytes, bool exact_cells);

  const TableSurvey& survey() const { return survey_; }
  std::span<const Cell> row(RowId id) const { return cells_.subspan(id * width_, width_); }

  std::string_view kept_cell(RowId id, std::size_t column) const {
    return kept_cells_[id * survey_.kept_names.size() + column];
  }

  /// Of a cell that is neither missing nor a word.
  double number(Cell cell, std::size_t place) const {
    return holds_double(cell) ? std::bit_cast<double>(cell) : spelt_numbers_[place][cell - kFirstSpelling];
  }

  /// Of a cell that is not missing, as a category.
  std::string text(Cell cell, std::size_t place) const;

  /// How a column counts in the hash. As text, the spelling of a number does too.
  enum class Hashed { not_at_all, by_value, as_text };

  /// Checkpoints hold it. It leaves out the survey's notes and places, which change with a file's path.
  std::uint64_t content_hash(std::span<const Hashed> columns, Monitor& monitor) const;

 private:
  std::uint64_t version_1_hash(std::uint64_t seed, Monitor& monitor) const;

  TableSurvey survey_;
  bool exact_cells_;
  std::size_t width_ = 0;
  std::span<const Cell> cells_;
  std::vector<std::string_view> kept_cells_;
  std::vector<std::vector<double>> spelt_numbers_;
};

}  // namespace lockstep
