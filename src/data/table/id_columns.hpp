#pragma once

// Columns that name or count the rows. In a sorted file they would give the label away.

#include "data/table/parsed_table.hpp"

namespace lockstep {

/// Such as id, user_id, "Customer ID", PassengerId, row or "No.", but not paid.
bool is_named_like_an_id(const std::string& name);

/// Whether the feature of this name is left out if nearly all its values differ. A run or a model that has it keeps it.
bool may_leave_out_as_id(const DataSource& source, const ChosenColumn& column);

/// The features of `all` shards to leave out, ascending. It refuses one that counts the rows under another name, and an
/// id that is the label only by default. All ranks call it together.
std::vector<std::size_t> find_id_columns(const DataSource& source, const ParsedTable& table, const TableSurvey& all);

/// For a warning: whether the numbers at `place` seem to name things, and so to be no quantities.
bool looks_like_ids(const ParsedTable& table, std::size_t place);

}  // namespace lockstep
