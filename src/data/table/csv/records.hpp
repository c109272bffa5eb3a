#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "core/input_file.hpp"

namespace lockstep {

inline constexpr std::size_t kMaxRecordBytes = std::size_t{16} << 20;
inline constexpr std::size_t kMaxTableColumns = 100'000;

struct Syntax {
  char separator = ',';
  bool joins_blanks = false;  ///< A run of spaces and tabs is one separator.
  bool has_single_quotes = false;

  /// If it is known. A record that has this width only without the two rules above is read without them: it has an
  /// empty cell between spaces, or an apostrophe.
  std::size_t width = 0;

  std::string separator_tail;  ///< The rest of one such as "::".
  bool keeps_blanks = false;   ///< Cells are not trimmed.
};

/// Splits text into records as RFC 4180 does, with any line ending. Cells are trimmed, and blank lines passed over.
class RecordReader {
 public:
  /// Reads `text`, and then what is left of `rest`, if that is given.
  RecordReader(std::string name, std::string text, Syntax syntax, InputFile* rest = nullptr);

  bool next();

  /// Whether the record has nothing but separators and quotes.
  bool is_empty() const { return std::ranges::all_of(cells_, &std::string_view::empty); }

  /// Valid until the next record is read, like the places of those in each kind of quotes.
  const std::vector<std::string_view>& cells() const { return cells_; }
  const std::vector<std::size_t>& double_quoted() const { return double_quoted_; }
  const std::vector<std::size_t>& single_quoted() const { return single_quoted_; }

  /// Where the record starts, counting from 1.
  std::uint64_t line() const { return line_; }

  /// "a.csv, line 7, column 3", for the cell at `index`.
  std::string place(std::size_t index) const;

 private:
  bool take_record();
  const char* split(const Syntax& syntax);
  const char* take_double_quoted(const char* quote);
  const char* take_single_quoted(const char* quote);
  const char* after_blanks(const char* at) const;
  bool ends_cell(const char* at) const {
    return at == end() ||
           (ends_cell_[static_cast<unsigned char>(*at)] && (syntax_.separator_tail.empty() || has_tail(at)));
  }
  bool has_tail(const char* at) const;
  const char* end() const { return text_.data() + text_.size(); }
  void unescape(std::string_view& cell, char quote);
  void read_more();

  std::string name_;
  std::string text_;
  Syntax syntax_;
  std::array<bool, 256> ends_cell_{};
  InputFile* rest_;
  std::size_t start_ = 0;  ///< Of the next record in `text_`.
  std::uint64_t line_ = 0;
  std::uint64_t next_line_ = 1;
  std::vector<std::string_view> cells_;
  std::vector<std::size_t> double_quoted_;
  std::vector<std::size_t> single_quoted_;
};

}  // namespace lockstep
