#pragma once

// What the columns of a table hold.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "data/table/column_choice.hpp"
#include "data/words.hpp"

namespace lockstep {

inline constexpr std::size_t kMaxCategories = 10'000;
inline constexpr std::size_t kMaxEmbeddedValues = 10'000'000;

/// A cell that a refusal may point to.
struct Sighting {
  std::string place;  ///< Empty if there was none.
  std::string text;
};

/// Follows whether a column's numbers go up by one with each row. Each file may start again.
struct RowCounter {
  bool is_unbroken = true;
  double first = 0;
  double last = 0;

  static bool is_start(double number) { return number == 0 || number == 1; }
  void add(double number, bool starts_file) {
    is_unbroken = is_unbroken && (number == last + 1 || (starts_file && is_start(number)));
    last = number;
  }
};

struct ColumnSurvey : ChosenColumn {
  std::uint64_t numbers = 0;
  std::uint64_t nominal_numbers = 0;  ///< Those of them that the file marks as names.
  std::uint64_t missing = 0;
  double sum = 0;
  Words words;                             ///< Distinct, in the order met. Dates are among them.
  std::vector<std::uint64_t> word_counts;  ///< Only in a tally of categories.
  RowCounter counter;
  bool is_unread_id = false;  ///< It had too many different texts to keep, so its later cells were passed over.

  // Python's None, which may be a missing value, is not counted for these two.
  Sighting first_word;
  Sighting first_undated_word;

  /// Numbers whose value would not give their text back, such as 038 and 3.10, in case the column is one of text.
  Words spellings;
  bool has_all_spellings = true;
};

/// What one rank's files hold.
struct TableSurvey {
  std::uint64_t rows = 0;
  std::vector<ColumnSurvey> columns;  ///< The features, then the labels. None if the files are empty.
  std::size_t labels = 0;
  std::vector<std::string> kept_names;
  std::vector<std::string> notes;
  std::size_t unnamed_columns = 0;  ///< All of the first file's, if it has no header.

  std::size_t features() const { return columns.size() - labels; }
};

std::string to_bytes(const TableSurvey& survey);
TableSurvey survey_from_bytes(std::string_view bytes);

/// Where the column `name` is, which is most `likely` at that place; or past the end.
std::size_t place_of(const std::string& name, const TableSurvey& survey, std::size_t likely);

/// All shards as one, with the columns in the order of the first. A word may then be there more than once.
TableSurvey merge_shards(ReadingGroup& group, TableSurvey own);

}  // namespace lockstep
