#include "data/table/table_notes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>

#include "core/text.hpp"
#include "core/unicode.hpp"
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

void note_unseen(const InputColumn& column, bool is_legacy, const Words& texts, std::string_view which,
                 std::vector<std::string>& notes, Monitor& monitor) {
  if (column.categories.empty() && !column.vocabulary) return;
  CategoryFinder categories(column, is_legacy);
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

}  // namespace lockstep
