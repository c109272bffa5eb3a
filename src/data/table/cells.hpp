#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace lockstep {

/// A finite or infinite number, with a decimal point or comma.
std::optional<double> number_in(std::string_view cell);

/// Empty, or a spelling of "not available".
bool is_missing(std::string_view cell);

/// Whether the one comma in a number could as well separate thousands, as in 1,234.
bool may_group_thousands(std::string_view number);

/// Digits with a currency, a percent sign or separators of thousands.
bool is_formatted_number(std::string_view cell);

bool is_utf8(std::string_view text);

/// In quotes and cut short, for a message.
std::string quoted_cell(std::string_view cell);

}  // namespace lockstep
