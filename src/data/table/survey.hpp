#pragma once
// What the columns of a table hold, and what follows from that.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/dataset.hpp"

namespace lockstep {

struct ColumnSurvey {
  std::string name;
  std::uint64_t numbers = 0;
  std::uint64_t missing = 0;
  double sum = 0;
  std::vector<std::string> words;  ///< Distinct, in the order met.
  std::string first_word_place;

  /// Numbers whose value would not give their text back, such as 038 and 3.10, in case the column is one of text.
  std::vector<std::string> spellings;
  bool has_all_spellings = true;
};

/// What one rank's files hold.
struct TableSurvey {
  std::uint64_t rows = 0;
  std::vector<ColumnSurvey> columns;  ///< The features, then the label if it is needed. None if the files are empty.
  std::vector<std::string> notes;
  std::size_t unnamed_columns = 0;  ///< All of the first file's, if it has no header.
};

std::string to_bytes(const TableSurvey& survey);
TableSurvey survey_from_bytes(std::string_view bytes);

/// Where the column `name` is, which is most `likely` at that place; or past the end.
std::size_t place_of(const std::string& name, const TableSurvey& survey, std::size_t likely);

/// All shards as one, with the columns in the order of the first.
TableSurvey merge_shards(const DataSource& source, const TableSurvey& own);

/// Whether a column holds categories. `saved` says so, if a model was trained on it.
bool holds_text(const ColumnSurvey& column, std::uint64_t rows, std::optional<bool> saved);

inline constexpr std::size_t kMostCategories = 10'000;

/// The place of `text` among `categories`, which ascend. A number that is none of them may be one that another program
/// has saved in its own way: 4 as 4.0, or 1.5 as 1,5.
std::optional<std::size_t> find_category(const std::vector<std::string>& categories, std::string text);

/// Many different `texts`, mostly one for each row, are an id and not categories.
void refuse_if_id(const ColumnSurvey& column, std::size_t texts, std::uint64_t rows);

}  // namespace lockstep
