#include "data/table/column_reader.hpp"

#include <algorithm>
#include <numeric>

#include "core/text.hpp"
#include "core/unicode.hpp"
#include "data/table/cells.hpp"
#include "data/table/dates.hpp"
#include "data/table/spellings.hpp"

namespace lockstep {
namespace {

double value_of_word(std::string_view word, ColumnKind kind, DateOrder order) {
  if (kind == ColumnKind::dates) return date_in(word).value_or(WrittenDate()).days(order).value_or(ColumnReader::kGap);
  const std::optional<bool> flag = kind == ColumnKind::flags ? flag_in(word) : std::nullopt;
  return flag ? static_cast<double>(*flag) : ColumnReader::kGap;
}

// The days are put in order, so that the result is the same in any spelling.
InputColumn fit_dates(const ColumnSurvey& values, DateOrder order, Monitor& monitor) {
  std::vector<double> days;
  for (std::size_t i = 0; i < values.words.size(); ++i) {
    days.push_back(value_of_word(values.words[i], ColumnKind::dates, order));
    monitor.progress();
  }
  std::ranges::sort(days);
  days.erase(std::unique(days.begin(), days.end()), days.end());
  const DateEncoding dates{order, periods_shown_by(days)};
  return {.name = values.name,
          .width = 1 + 2 * dates.period_days.size(),
          .fill = days.empty() ? 0 : std::accumulate(days.begin(), days.end(), 0.0) / static_cast<double>(days.size()),
          .dates = dates};
}

}  // namespace

CategoryFinder::CategoryFinder(const InputColumn& column, bool is_legacy) {
  const auto words = std::make_shared<Words>();
  for (const std::string& category : column.categories) {
    if (!is_legacy && !column.is_declared) by_casefold_.emplace(casefold(category), words->size());
    words->push_back(category);
  }
  categories_ = column.vocabulary ? column.vocabulary->words : words;
}

std::optional<std::size_t> CategoryFinder::find(std::string_view text) {
  if (const auto found = index_.find(*categories_, text)) return found;
  if (flag_in(text)) {
    const std::string lower = lower_case(text);
    for (const std::string_view flag : {"true", "True", "TRUE", "false", "False", "FALSE"}) {
      if (lower_case(flag) != lower) continue;
      if (const auto found = index_.find(*categories_, flag)) return found;
    }
  }
  if (const auto found = by_casefold_.find(casefold(text));
      found != by_casefold_.end() && !case_may_matter(text, (*categories_)[found->second]))
    return found->second;
  if (!number_in(text)) return {};
  std::string number(text);
  std::ranges::replace(number, ',', '.');
  if (const auto found = index_.find(*categories_, number)) return found;
  return index_.find(*categories_, number.ends_with(".0") ? number.substr(0, number.size() - 2) : number + ".0");
}

ColumnReader::ColumnReader(const ParsedTable& table, std::size_t place, ColumnKind kind, DateOrder order,
                           Monitor& monitor)
    : table_(&table), place_(place), kind_(kind), order_(order) {
  if (table.survey().rows == 0) return;
  const ColumnSurvey& column = table.survey().columns[place];
  for (std::size_t i = 0; i < column.words.size(); ++i) {
    word_values_.push_back(value_of_word(column.words[i], kind, order));
    monitor.progress();
  }
  for (RowId id = 0; kind == ColumnKind::categories && column.numbers > 0 && id < table.survey().rows; ++id) {
    if (const Cell cell = table.row(id)[place]; cell != kMissingCell && !holds_word(cell))
      number_values_.try_emplace(cell);
    monitor.progress();
  }
}

void ColumnReader::use_categories(CategoryFinder categories, Monitor& monitor) {
  const auto value_of = [&](Cell cell) {
    monitor.progress();
    const std::optional<std::size_t> found = categories.find(table_->text(cell, place_));
    return found ? static_cast<double>(*found) : kGap;
  };
  for (std::size_t i = 0; i < word_values_.size(); ++i) word_values_[i] = value_of(kFirstWord + i);
  for (auto& [cell, value] : number_values_) value = value_of(cell);
}

void ColumnReader::add_to(Tally& tally, std::span<const Cell> row) const {
  ColumnSurvey& survey = tally.survey;
  const Cell cell = row[place_];
  if (has_gap_in(row)) {
    ++survey.missing;
  } else if (kind_ == ColumnKind::numbers || kind_ == ColumnKind::flags) {
    ++survey.numbers;
    survey.sum += value_in(row);
  } else {
    tally.word_places.resize(word_values_.size());
    std::uint32_t& place = holds_word(cell) ? tally.word_places[cell - kFirstWord] : tally.number_places[cell];
    if (place == 0) {
      survey.words.push_back(table_->text(cell, place_));
      survey.word_counts.push_back(0);
      place = static_cast<std::uint32_t>(survey.words.size());
    }
    ++survey.word_counts[place - 1];
  }
}

InputColumn fit_column(ColumnSurvey values, const ColumnReader& reader, Monitor& monitor) {
  if (reader.kind() == ColumnKind::dates) return fit_dates(values, reader.date_order(), monitor);
  InputColumn column{.name = values.name, .is_declared = values.is_declared};
  if (values.vector_width > 0) {
    column.width = 0;
    const auto words = std::make_shared<const Words>(std::move(values.words));
    column.vocabulary = {values.vector_width, words->size(), words->hash(), words};
  } else if (reader.kind() == ColumnKind::categories) {
    // Without a category it would pass for a column of numbers.
    column.categories = values.words.empty() ? std::vector<std::string>{""} : values.words.strings();
    column.width = column.categories.size();
  } else if (values.numbers > 0) {
    column.fill = values.sum / static_cast<double>(values.numbers);
  }
  return column;
}

}  // namespace lockstep
