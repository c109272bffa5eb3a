#include "data/table/table_notes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <map>
#include <unordered_set>

#include "core/text.hpp"
#include "data/table/cells.hpp"
#include "data/table/column_reader.hpp"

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
  if (lower_case(name) == "user" || lower_case(name) == "item") return true;
  if (!lower_case(name).ends_with("id")) return false;
  if (name.size() == 2) return true;
  const auto before = static_cast<unsigned char>(name[name.size() - 3]);
  return std::isalpha(before) == 0 || (std::islower(before) != 0 && name[name.size() - 2] == 'I');
}

std::string describe_dates(const InputColumn& column, const DateEncoding& dates) {
  std::string text = column.name + " (a trend";
  for (const double period : dates.period_days)
    text += period > 7 ? ", the year" : period > 1 ? ", the week" : ", the day";
  if (dates.order != DateOrder::automatic) text += dates.order == DateOrder::dmy ? "; day first" : "; month first";
  return text + ')';
}

}  // namespace

void note_encoding(const Encoding& encoding, const TableSurvey& values, std::vector<std::string>& notes) {
  const auto list = [&](const std::string& words, const std::vector<std::string>& columns) {
    if (!columns.empty()) notes.push_back(words + format_list(columns, 8));
  };
  if (values.labels == 1) notes.push_back("the label is the column '" + encoding.label_column + "'");
  if (values.labels > 1) list("the labels are the columns ", encoding.several_labels);
  std::vector<std::string> one_hot;
  std::vector<std::string> embedded;
  std::vector<std::string> dated;
  std::vector<std::string> filled;
  std::vector<std::string> zeroed;
  for (std::size_t i = 0; const InputColumn& column : encoding.columns) {
    const auto counted = [&](std::size_t count, std::string_view noun) {
      return fmt::format("{} ({})", column.name, format_count(count, noun));
    };
    const bool is_text = !column.categories.empty();
    if (is_text) one_hot.push_back(counted(column.width, "value"));
    if (column.vocabulary) embedded.push_back(counted(column.vocabulary->size, "value"));
    if (column.dates) dated.push_back(describe_dates(column, *column.dates));
    if (const std::uint64_t missing = values.columns[i++].missing; missing > 0 && !column.vocabulary)
      (is_text ? zeroed : filled).push_back(counted(missing, "cell"));
    note_lookalikes(column.name, column.categories, notes);
  }
  note_lookalikes(encoding.label_column, encoding.class_names, notes);
  list("text columns are one-hot encoded: ", one_hot);
  list("a vector is learnt for each value of ", embedded);
  list("dates become a trend and cycles, unless they are in --categorical: ", dated);
  list("empty or NA cells take the column's mean in the training data: ", filled);
  list("empty or NA cells of text become all zeros: ", zeroed);
}

void note_unseen(const InputColumn& column, const Words& texts, std::string_view which, std::vector<std::string>& notes,
                 Monitor& monitor) {
  if (column.categories.empty() && !column.vocabulary) return;
  CategoryFinder categories(column);
  std::vector<std::string> unseen;
  for (std::size_t i = 0; i < texts.size(); ++i) {
    if (!categories.find(texts[i])) unseen.emplace_back(texts[i]);
    monitor.progress();
  }
  if (unseen.empty()) return;
  notes.push_back(fmt::format("warning: '{}' has values {}, which {}: {}", column.name, which,
                              column.vocabulary ? "share one vector" : "become all zeros", format_list(unseen)));
}

void note_numbers_as_classes(const ColumnSurvey& label, std::uint64_t rows, std::vector<std::string>& notes) {
  if (label.first_word.place.empty() || 2 * (label.numbers - label.nominal_numbers) < rows) return;
  notes.push_back(fmt::format("warning: {}: {} is not a number, so the numbers in '{}' are classes too",
                              label.first_word.place, quoted_cell(label.first_word.text), label.name));
}

void note_ids(std::vector<std::string> columns, std::vector<std::string>& notes) {
  if (columns.empty()) return;
  for (std::string& name : columns) name = fmt::format("'{}'", name);
  notes.push_back(fmt::format(
      "warning: {} {} like a row number or an id, and would be learnt from as a quantity; see --ignore-columns, "
      "--categorical and --embed",
      format_list(columns), columns.size() == 1 ? "looks" : "each look"));
}

// A few whole numbers may well all differ, so that alone counts only among many.
bool looks_like_ids(const ParsedTable& table, std::size_t place) {
  constexpr std::uint64_t kRowsToLookAt = 2000;
  constexpr std::uint64_t kRowsThatCount = 10;
  constexpr std::uint64_t kRowsThatDiffer = 50;
  const std::uint64_t rows = std::min(table.survey().rows, kRowsToLookAt);
  if (rows == 0) return false;
  const bool is_named = is_named_like_an_id(table.survey().columns[place].name);
  std::unordered_set<double> seen;
  bool counts = true;
  for (RowId id = 0; id < rows; ++id) {
    const Cell cell = table.row(id)[place];
    if (cell == kMissingCell || holds_word(cell)) return false;
    const double number = table.number(cell, place);
    counts = counts && number == table.number(table.row(0)[place], place) + static_cast<double>(id);
    if (number != std::floor(number) || (!seen.insert(number).second && !is_named)) return false;
  }
  return is_named ? seen.size() > 2 : rows >= (counts ? kRowsThatCount : kRowsThatDiffer);
}

}  // namespace lockstep
