#pragma once

#include <string>
#include <string_view>

namespace lockstep {

/// `text` as one cell of a CSV file. What a spreadsheet would run as a formula gets an apostrophe in front.
std::string csv_cell(std::string_view text);

}  // namespace lockstep
