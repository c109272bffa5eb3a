#pragma once

#include <cmath>
#include <limits>
#include <unordered_map>
#include <vector>

#include "data/table/column_kinds.hpp"
#include "data/table/parsed_table.hpp"

namespace lockstep {

/// Finds texts among categories. One that is none of them may be a value that another program has saved in its own way:
/// 4 as 4.0, 1.5 as 1,5, or True as TRUE. Or it may be one of them in another letter case.
class CategoryFinder {
 public:
  /// `is_legacy` is as in `Encoding`.
  CategoryFinder(const InputColumn& column, bool is_legacy);
  /// Finds the classes of the label.
  explicit CategoryFinder(const Encoding& encoding)
      : CategoryFinder({.categories = encoding.class_names, .is_declared = encoding.label_is_declared},
                       encoding.is_legacy) {}

  const Words& categories() const { return *categories_; }
  std::optional<std::size_t> find(std::string_view text);

 private:
  std::shared_ptr<const Words> categories_;
  WordIndex index_;
  std::unordered_map<std::string, std::size_t> by_casefold_;  ///< Empty if letter case counts.
};

/// Gives each cell of one column its value: a number, a date's days, or the place of a category.
class ColumnReader {
 public:
  static constexpr double kGap = std::numeric_limits<double>::quiet_NaN();

  /// The column lies at `place` in `table`. A shard without rows need not have it.
  ColumnReader(const ParsedTable& table, std::size_t place, ColumnKind kind, DateOrder order, Monitor& monitor);

  ColumnKind kind() const { return kind_; }
  DateOrder date_order() const { return order_; }
  std::size_t place() const { return place_; }

  /// For a column of categories, before any value is asked for.
  void use_categories(CategoryFinder categories, Monitor& monitor);

  /// NaN for a gap, and for a text that is none of the categories.
  double value_in(std::span<const Cell> row) const {
    const Cell cell = row[place_];
    if (holds_word(cell)) return word_values_[cell - kFirstWord];
    if (cell == kMissingCell) return kGap;
    return kind_ == ColumnKind::categories ? number_values_.at(cell) : table_->number(cell, place_);
  }

  bool has_gap_in(std::span<const Cell> row) const {
    return kind_ == ColumnKind::categories ? row[place_] == kMissingCell : std::isnan(value_in(row));
  }

  /// What some rows hold: the sum of their numbers, or their different categories or dates as `words`.
  struct Tally {
    ColumnSurvey survey;
    std::vector<std::uint32_t> word_places;  ///< In the survey, from 1, for each of the table's words.
    std::unordered_map<Cell, std::uint32_t> number_places;
  };
  void add_to(Tally& tally, std::span<const Cell> row) const;

 private:
  const ParsedTable* table_;
  std::size_t place_;
  ColumnKind kind_;
  DateOrder order_;
  std::vector<double> word_values_;
  std::unordered_map<Cell, double> number_values_;  ///< Of those among categories.
};

/// The encoding that suits the `values` of a column in training, whose words ascend.
InputColumn fit_column(ColumnSurvey values, const ColumnReader& reader, Monitor& monitor);

}  // namespace lockstep
