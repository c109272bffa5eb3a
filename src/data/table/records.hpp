#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "core/input_file.hpp"

namespace lockstep {

inline constexpr std::size_t kMostRecordBytes = std::size_t{16} << 20;
inline constexpr std::size_t kMostTableColumns = 100'000;

/// Splits text into records as RFC 4180 does, with any line ending. Cells are trimmed, and blank lines passed over.
class RecordReader {
 public:
  /// Reads `text`, and then what is left of `rest`, if that is given.
  RecordReader(std::string name, std::string text, char separator, InputFile* rest = nullptr)
      : name_(std::move(name)), text_(std::move(text)), separator_(separator), rest_(rest) {}

  bool next();

  /// Whether the record has nothing but separators and quotes.
  bool is_empty() const { return std::ranges::all_of(cells_, &std::string_view::empty); }

  /// Valid until the next record is read.
  const std::vector<std::string_view>& cells() const { return cells_; }

  /// Where the record starts, counting from 1.
  std::uint64_t line() const { return line_; }

  /// "a.csv, line 7, column 3", for the cell at `index`.
  std::string place(std::size_t index) const;

 private:
  bool split_record();
  const char* take_quoted(const char* quote, const char* end);
  void undouble_quotes();
  void read_more();

  std::string name_;
  std::string text_;
  char separator_;
  InputFile* rest_;
  std::size_t start_ = 0;  ///< Of the next record in `text_`.
  std::uint64_t line_ = 0;
  std::uint64_t next_line_ = 1;
  std::vector<std::string_view> cells_;
  std::vector<std::size_t> quoted_;  ///< Places in `cells_`.
};

}  // namespace lockstep
