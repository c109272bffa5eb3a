#include "data/table/column_kinds.hpp"

#include "core/error.hpp"
#include "core/text.hpp"
#include "data/table/cells.hpp"
#include "data/table/dates.hpp"

namespace lockstep {
namespace {

bool has_words(const ColumnSurvey& column) { return !column.first_word.place.empty(); }

bool is_mostly_numbers(const ColumnSurvey& column, std::uint64_t rows) {
  return column.numbers > 0 && 2 * column.numbers >= rows - column.missing;
}

bool are_all_formatted(const ColumnSurvey& column) {
  return column.words.count_if([](std::string_view word) { return !is_none(word) && !is_formatted_number(word); }) == 0;
}

[[noreturn]] void refuse_stray(const Sighting& cell, const ColumnSurvey& column, std::string_view kind, bool is_saved) {
  refuse("{0}: {1} is not a {2}, but '{3}' is a column of {2}s{4}", cell.place, quoted_cell(cell.text), kind,
         column.name,
         is_saved ? " to the model; correct the cell, or leave it empty"
                  : "; correct the cell, leave it empty, or name the column in --categorical");
}

[[noreturn]] void refuse_formatted(const ColumnSurvey& column) {
  refuse("{}: {} is a formatted number; save '{}' as plain numbers, or name it in --categorical or --ignore-columns",
         column.first_word.place, quoted_cell(column.first_word.text), column.name);
}

ColumnKind as_dates(const DataSource& source, const ColumnSurvey& column, bool is_saved) {
  if (!column.first_undated_word.place.empty()) refuse_stray(column.first_undated_word, column, "date", is_saved);
  if (column.numbers == 0) return ColumnKind::dates;
  refuse("{}: '{}' is a column of dates, and holds {}; write those as dates{}", source.data, column.name,
         format_count(column.numbers, "number"), is_saved ? "" : ", or name the column in --categorical");
}

// Each word counts once. Where all are dates, or all are times of day, even doubtful ones do.
bool is_mostly_dates(const ColumnSurvey& column) {
  if (column.first_undated_word.place.empty() && column.numbers == 0) {
    const bool has_day = date_in(column.first_word.text).value().has_day;
    return column.words.count_if([&](std::string_view word) {
      const std::optional<WrittenDate> date = date_in(word);
      return date && date->has_day != has_day;
    }) == 0;
  }
  const auto is_date = [](std::string_view word) {
    const std::optional<WrittenDate> date = date_in(word);
    return date && date->is_beyond_doubt;
  };
  return 2 * column.words.count_if(is_date) > column.words.size();
}

ColumnKind kind_without_words(const ColumnSurvey& column) {
  const bool are_names = column.numbers > 0 ? column.nominal_numbers == column.numbers : !column.words.empty();
  return are_names ? ColumnKind::categories : ColumnKind::numbers;
}

ColumnKind kind_of_new_feature(const DataSource& source, const ColumnSurvey& column, std::uint64_t rows) {
  if (!has_words(column)) return kind_without_words(column);
  if (column.nominal_numbers < column.numbers && is_mostly_numbers(column, rows))
    refuse_stray(column.first_word, column, "number", false);
  if (is_mostly_dates(column)) return as_dates(source, column, false);
  if (are_all_formatted(column)) refuse_formatted(column);
  return ColumnKind::categories;
}

ColumnKind kind_of_new_label(const ColumnSurvey& column) {
  if (!has_words(column)) return kind_without_words(column);
  if (are_all_formatted(column) && !date_in(column.first_word.text)) refuse_formatted(column);
  return ColumnKind::categories;
}

ColumnKind kind_of_one_of_several_labels(const ColumnSurvey& column) {
  if (!has_words(column)) return ColumnKind::numbers;
  if (column.words.count_if([](std::string_view word) { return !is_none(word) && !flag_in(word); }) == 0)
    return ColumnKind::flags;
  refuse(
      "{}: the label '{}' holds words, such as {}, and several labels must be values or 0/1 flags; train on it alone",
      column.first_word.place, column.name, quoted_cell(column.first_word.text));
}

// Categories and fill values would have to come from these very rows, and each row's features would depend on the rest.
ColumnKind kind_for_bare_weights(const DataSource& source, const ColumnSurvey& column) {
  if (has_words(column)) {
    refuse(
        "{}: {} is text, and the weights do not say how '{}' was encoded; give the numbers that the model was trained "
        "on",
        column.first_word.place, quoted_cell(column.first_word.text), column.name);
  }
  if (column.missing == 0 && column.words.empty()) return ColumnKind::numbers;
  refuse("{}: '{}' lacks {}, and the weights do not say what to put there; fill in what training did", source.data,
         column.name, column.words.empty() ? format_count(column.missing, "cell") : "cells");
}

bool has_categories(const Encoding& encoding, const TableSurvey& all, std::size_t index) {
  if (index >= all.features()) return !encoding.class_names.empty();
  return index < encoding.columns.size() && !encoding.columns[index].categories.empty();
}

ColumnKind resolve_kind(const DataSource& source, const TableSurvey& all, std::size_t index) {
  const ColumnSurvey& column = all.columns[index];
  const bool is_label = index >= all.features();
  if (column.is_declared) return ColumnKind::categories;
  if (is_label && all.labels > 1) return kind_of_one_of_several_labels(column);
  if (const Encoding* const saved = saved_columns(source); saved != nullptr && !(is_label && source.has_new_labels)) {
    if (has_categories(*saved, all, index)) return ColumnKind::categories;
    if (!is_label && saved->columns[index].dates) return as_dates(source, column, true);
    if (has_words(column)) refuse_stray(column.first_word, column, "number", true);
    return ColumnKind::numbers;
  }
  // Earlier versions took dates and None for categories, and their runs resume that way.
  if (source.resumed != nullptr && has_categories(*source.resumed, all, index) && !column.words.empty())
    return ColumnKind::categories;
  if (is_label) return kind_of_new_label(column);
  return source.is_for_training ? kind_of_new_feature(source, column, all.rows) : kind_for_bare_weights(source, column);
}

/// A date that shows each order of day and month, where the column has one.
struct OrderEvidence {
  std::string_view only_day_first;
  std::string_view only_month_first;
  std::string_view either;
};

OrderEvidence order_evidence(const Words& words, Monitor& monitor) {
  OrderEvidence found;
  for (std::size_t i = words.size(); i-- > 0;) {
    const WrittenDate date = date_in(words[i]).value_or(WrittenDate());
    if (date.day_first == date.month_first) continue;
    (!date.month_first ? found.only_day_first : !date.day_first ? found.only_month_first : found.either) = words[i];
    monitor.progress();
  }
  return found;
}

}  // namespace

ColumnKind kind_of(const DataSource& source, const TableSurvey& all, std::size_t index) {
  const ColumnSurvey& column = all.columns[index];
  const ColumnKind kind = resolve_kind(source, all, index);
  if (kind != ColumnKind::categories || column.has_all_spellings) return kind;
  if (has_words(column) && is_mostly_numbers(column, all.rows))
    refuse_stray(column.first_word, column, "number", false);
  refuse(
      "{}: '{}' is a column of text, with many different numbers in it; name it in --categorical or --ignore-columns",
      source.data, column.name);
}

DateOrder date_order_of(const DataSource& source, const TableSurvey& all, std::size_t index, Monitor& monitor) {
  const ColumnSurvey& column = all.columns[index];
  const auto [day_first, month_first, either] = order_evidence(column.words, monitor);
  if (!day_first.empty() && !month_first.empty()) {
    refuse("{}: '{}' has the day first in {}, and the month first in {}; write all its dates in one order", source.data,
           column.name, quoted_cell(day_first), quoted_cell(month_first));
  }
  const DateOrder shown = !day_first.empty()     ? DateOrder::dmy
                          : !month_first.empty() ? DateOrder::mdy
                                                 : DateOrder::automatic;
  DateOrder known = source.read.date_order;
  const bool is_given = known != DateOrder::automatic;
  if (const Encoding* const saved = saved_columns(source); saved != nullptr && !is_given)
    known = saved->columns[index].dates.value().order;
  if (known == DateOrder::automatic && shown == DateOrder::automatic && !either.empty()) {
    refuse("{}: nothing in '{}' shows whether {} has the day or the month first; give --date-order dmy or mdy{}",
           column.first_word.place, column.name, quoted_cell(either),
           saved_columns(source) != nullptr ? "" : ", or if these are no dates, name the column in --categorical");
  }
  if (known == DateOrder::automatic || shown == DateOrder::automatic || known == shown) return std::max(known, shown);
  refuse("{}: '{}' has {}, but {} {}; give --date-order {}", source.data, column.name,
         quoted_cell(day_first.empty() ? month_first : day_first),
         is_given ? "--date-order is" : "the model's dates were", name_in(kDateOrderNames, known),
         name_in(kDateOrderNames, shown));
}

void refuse_unlikely_categories(const DataSource& source, const TableSurvey& all, std::size_t index,
                                std::size_t texts) {
  constexpr std::size_t kFewCategories = 20;
  constexpr std::size_t kManyClasses = 100;
  const ColumnSurvey& column = all.columns[index];
  if (column.is_declared || !has_words(column)) return;
  const bool mostly_differ = texts > kFewCategories && 2 * texts > all.rows;
  const bool is_label = index >= all.features();
  if (is_label && is_mostly_numbers(column, all.rows) && (mostly_differ || texts > kManyClasses))
    refuse_stray(column.first_word, column, "number", false);
  if (!mostly_differ || source.resumed != nullptr) return;
  const std::string finding =
      fmt::format("{}: '{}' looks like an id or free text, with {} different texts in {}", column.first_word.place,
                  column.name, format_count(texts), format_count(all.rows, "row"));
  if (is_label)
    refuse("{}, and is the label; name another with --label-column, or name it in --categorical if each is a class",
           finding);
  if (source.read.columns.empty())
    refuse("{}; leave it out with --ignore-columns, or keep it with --columns, --categorical or --embed", finding);
}

void refuse_many_texts(const std::string& place, const ColumnSurvey& column, std::size_t maximum) {
  refuse("{}: '{}' is past the limit of {} different texts{}; leave it out with --ignore-columns", place, column.name,
         format_count(maximum), column.vector_width > 0 ? "" : ", which holds for --categorical but not for --embed");
}

}  // namespace lockstep
