#pragma once

// What the user is told of how a table was read.

#include <string>
#include <vector>

#include "data/table/parsed_table.hpp"

namespace lockstep {

/// The labels, the columns of text and of dates, the gaps, and values that look alike.
void note_encoding(const Encoding& encoding, const TableSurvey& values, std::vector<std::string>& notes);

/// The `texts` that are none of the column's categories, if it has those. `which` follows "values", as in "that
/// the model never saw".
void note_unseen(const InputColumn& column, bool is_legacy, const Words& texts, std::string_view which,
                 std::vector<std::string>& notes, Monitor& monitor);

/// If a label is mostly numbers, its words may be slips.
void note_numbers_as_classes(const ColumnSurvey& label, std::uint64_t rows, std::vector<std::string>& notes);

/// Of columns that look like ids, and are learnt from as quantities.
void note_ids(std::vector<std::string> columns, std::vector<std::string>& notes);

}  // namespace lockstep
