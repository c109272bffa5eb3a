#include "data/table/table_notes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <map>
#include <unordered_set>

#include "core/text.hpp"
#include "data/table/cells.hpp"

namespace lockstep {
namespace {

// Texts that differ only in letter case or in dots and spaces at the end are more often slips than meant.
void note_lookalikes(const std::string& column, const std::vector<std::string>& texts,
                     std::vector<std::string>& notes) {
  std::map<std::string, std::string_view> by_plain_form;
  for (const std::string& text : texts) {
    const auto [entry, is_new] = by_plain_form.emplace(plain_form(text), text);
    if (is_new) continue;
    notes.push_back(fmt::format("warning: '{}' has both {} and {}, which count as different values", column,
                                quoted_cell(entry->second), quoted_cell(text)));
    return;
  }
}

// Such as id, user_id, "Customer ID" or PassengerId, but not paid.
bool is_named_like_an_id(const std::string& name) {
  if (!lower_case(name).ends_with("id")) return false;
  if (name.size() == 2) return true;
  const auto before = static_cast<unsigned char>(name[name.size() - 3]);
  return std::isalpha(before) == 0 || (std::islower(before) != 0 && name[name.size() - 2] == 'I');
}

}  // namespace

void note_encoding(const Encoding& encoding, const TableSurvey& all, bool has_label, std::vector<std::string>& notes) {
  if (has_label) notes.push_back("the label is the column '" + all.columns.back().name + "'");
  std::vector<std::string> one_hot;
  std::vector<std::string> filled;
  std::vector<std::string> zeroed;
  for (std::size_t i = 0; const InputColumn& column : encoding.columns) {
    const bool is_text = !column.categories.empty();
    if (is_text) one_hot.push_back(fmt::format("{} ({})", column.name, format_count(column.width, "value")));
    if (const std::uint64_t missing = all.columns[i++].missing; missing > 0) {
      (is_text ? zeroed : filled).push_back(fmt::format("{} ({})", column.name, format_count(missing, "cell")));
    }
    note_lookalikes(column.name, column.categories, notes);
  }
  note_lookalikes(encoding.label_column, encoding.class_names, notes);
  const auto list = [&](const std::string& words, const std::vector<std::string>& columns) {
    if (!columns.empty()) notes.push_back(words + format_list(columns, 8));
  };
  list("text columns are one-hot encoded: ", one_hot);
  list("empty or NA cells take the column's mean in the training data: ", filled);
  list("empty or NA cells of text become all zeros: ", zeroed);
}

void note_unseen(const InputColumn& column, const std::vector<std::string>& texts, std::string_view which,
                 std::vector<std::string>& notes) {
  std::vector<std::string> unseen;
  for (const std::string& text : texts) {
    if (!find_category(column.categories, text)) unseen.push_back(text);
  }
  if (unseen.empty()) return;
  notes.push_back(
      fmt::format("warning: '{}' has values {}, which become all zeros: {}", column.name, which, format_list(unseen)));
}

// A few whole numbers may well all differ, so that alone counts only among many.
bool looks_like_ids(const ParsedTable& table, std::size_t place) {
  constexpr std::uint64_t kRowsToLookAt = 2000;
  constexpr std::uint64_t kRowsThatCount = 10;
  constexpr std::uint64_t kRowsThatDiffer = 50;
  const std::uint64_t rows = std::min(table.survey().rows, kRowsToLookAt);
  const bool is_named = is_named_like_an_id(table.survey().columns[place].name);
  std::unordered_set<double> seen;
  bool counts = true;
  for (RowId id = 0; id < rows; ++id) {
    const Cell cell = table.row(id)[place];
    if (cell == kMissingCell) return false;
    const double number = table.number(cell, place);
    counts = counts && number == table.number(table.row(0)[place], place) + static_cast<double>(id);
    if (number != std::floor(number) || (!seen.insert(number).second && !is_named)) return false;
  }
  return is_named ? seen.size() > 2 : rows >= (counts ? kRowsThatCount : kRowsThatDiffer);
}

}  // namespace lockstep
