#pragma once

// Cells that are spelt differently and mean the same: yes and Yes, or 1 and 1.0.

#include "data/table/survey.hpp"

namespace lockstep {

/// Whether two words that differ only in letter case may still mean different things, as mW and MW do.
bool case_may_matter(std::string_view one, std::string_view other);

/// A column's different values in byte order, each in one spelling. A declared column keeps its letter case. Refuses
/// words whose case may matter.
Words distinct_values(const ColumnSurvey& column, const std::string& source, Monitor& monitor);

}  // namespace lockstep
