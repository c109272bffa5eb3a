#pragma once

// What the user is told of how a table was read.

#include <string>
#include <vector>

#include "data/table/parsed_table.hpp"

namespace lockstep {

/// The label, the columns of text, the gaps, and values that look alike. `all` has the encoding's columns.
void note_encoding(const Encoding& encoding, const TableSurvey& all, bool has_label, std::vector<std::string>& notes);

/// The `texts` that are none of the column's categories. `which` goes on from "values", as in "that the model never
/// saw".
void note_unseen(const InputColumn& column, const std::vector<std::string>& texts, std::string_view which,
                 std::vector<std::string>& notes);

/// Whether the numbers at `place` seem to name the rows, and so to have nothing to teach.
bool looks_like_ids(const ParsedTable& table, std::size_t place);

}  // namespace lockstep
