#pragma once

// What a column is taken for, and when that is refused.

#include "data/table/survey.hpp"

namespace lockstep {

enum class ColumnKind { numbers, categories, dates, flags };

/// Of column `index` in `all` shards. A saved model says, or else the options and the cells.
ColumnKind kind_of(const DataSource& source, const TableSurvey& all, std::size_t index);

/// For a column of dates. The option says, or else the model, or else the dates. It stays open if none needs to.
DateOrder date_order_of(const DataSource& source, const TableSurvey& all, std::size_t index, Monitor& monitor);

/// Once a new model's column is known to have `texts` different ones. Many, mostly one for each row, are an id or
/// free text, or a quantity with a slip in it.
void refuse_unlikely_categories(const DataSource& source, const TableSurvey& all, std::size_t index, std::size_t texts);

[[noreturn]] void refuse_many_texts(const std::string& place, const ColumnSurvey& column, std::size_t maximum);

}  // namespace lockstep
