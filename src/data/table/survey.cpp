#include "data/table/survey.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/json.hpp"
#include "core/text.hpp"
#include "data/table/cells.hpp"

namespace lockstep {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ColumnSurvey, name, numbers, missing, sum, words, first_word_place, spellings,
                                   has_all_spellings)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TableSurvey, rows, columns, notes, unnamed_columns)

std::string to_bytes(const TableSurvey& survey) {
  std::string bytes;
  nlohmann::json::to_cbor(survey, bytes);
  return bytes;
}

TableSurvey survey_from_bytes(std::string_view bytes) { return nlohmann::json::from_cbor(bytes).get<TableSurvey>(); }

std::size_t place_of(const std::string& name, const TableSurvey& survey, std::size_t likely) {
  if (survey.columns[likely].name == name) return likely;
  auto found = std::ranges::find(survey.columns, name, &ColumnSurvey::name);
  if (found == survey.columns.end()) {
    found = std::ranges::find(survey.columns, caseless(name), [](const auto& c) { return caseless(c.name); });
  }
  return found - survey.columns.begin();
}

TableSurvey merge_shards(const DataSource& source, const TableSurvey& own) {
  TableSurvey all;
  int shard = -1;
  for (const std::string& bytes : source.group->across_shards(to_bytes(own))) {
    ++shard;
    const TableSurvey theirs = survey_from_bytes(bytes);
    if (theirs.rows == 0) continue;
    if (all.rows == 0) {
      all = theirs;
      continue;
    }
    all.rows += theirs.rows;
    const std::size_t count = all.columns.size();
    for (std::size_t i = 0; i < count; ++i) {
      ColumnSurvey& column = all.columns[i];
      const std::size_t place = theirs.columns.size() == count ? place_of(column.name, theirs, i) : count;
      if (place == count || (source.needs_labels && (place + 1 == count) != (i + 1 == count))) {
        refuse(
            "the shard of rank {} has other columns, or another label, than those before it; see --columns and "
            "--label-column",
            shard);
      }
      const ColumnSurvey& more = theirs.columns[place];
      column.numbers += more.numbers;
      column.missing += more.missing;
      column.sum += more.sum;
      if (column.words.empty()) column.first_word_place = more.first_word_place;
      column.words.insert(column.words.end(), more.words.begin(), more.words.end());
      column.spellings.insert(column.spellings.end(), more.spellings.begin(), more.spellings.end());
      column.has_all_spellings = column.has_all_spellings && more.has_all_spellings;
    }
  }
  if (all.rows == 0) refuse("{} no rows", source.group->is_sharded() ? "the shards have" : source.data + " has");
  return all;
}

bool holds_text(const ColumnSurvey& column, std::uint64_t rows, std::optional<bool> saved) {
  if (saved == true || column.words.empty()) return saved.value_or(false);
  if (saved == false || 2 * column.numbers >= rows - column.missing) {
    refuse("{}: {} is not a number, but '{}' is a column of numbers; correct the cell, or leave it empty",
           column.first_word_place, quoted_cell(column.words.front()), column.name);
  }
  if (std::ranges::all_of(column.words, is_formatted_number)) {
    refuse("{}: {} is a formatted number or a date; save '{}' as plain numbers, or leave it out with --ignore-columns",
           column.first_word_place, quoted_cell(column.words.front()), column.name);
  }
  return true;
}

std::optional<std::size_t> find_category(const std::vector<std::string>& categories, std::string text) {
  const auto find = [&]() -> std::optional<std::size_t> {
    const auto found = std::ranges::lower_bound(categories, text);
    if (found == categories.end() || *found != text) return {};
    return found - categories.begin();
  };
  if (find() || !number_in(text)) return find();
  std::ranges::replace(text, ',', '.');
  if (!find() && text.ends_with(".0")) text.resize(text.size() - 2);
  return find();
}

void refuse_if_id(const ColumnSurvey& column, std::size_t texts, std::uint64_t rows) {
  constexpr std::size_t kFewCategories = 20;
  if (texts <= kFewCategories || 2 * texts <= rows) return;
  refuse(
      "{}: '{}' looks like an id, with {} different texts in {}; leave it out with --ignore-columns, or insist with "
      "--columns",
      column.first_word_place, column.name, format_count(texts), format_count(rows, "row"));
}

}  // namespace lockstep
