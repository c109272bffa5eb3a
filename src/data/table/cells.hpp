#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace lockstep {

/// A finite or infinite number, with a decimal point or comma.
std::optional<double> number_in(std::string_view cell);
inline bool is_number(std::string_view cell) { return number_in(cell).has_value(); }

/// Whether a number is spelt as its double would be written, so that its value alone gives the text back.
bool is_plainly_spelt(std::string_view number);

/// Whether a number has leading zeros, as 007 has.
bool is_zero_padded(std::string_view number);

/// Empty, or a spelling of "not available".
bool is_missing(std::string_view cell);

/// Python's None or NaT. That is missing among numbers or dates, and among other words is one of them.
bool is_none(std::string_view cell);

/// True, false, yes or no.
std::optional<bool> flag_in(std::string_view cell);

inline bool is_blank(char c) { return c == ' ' || c == '\t'; }
std::string_view trimmed_cell(std::string_view cell);

/// Whether the one comma in a number could as well separate thousands, as in 1,234.
bool may_group_thousands(std::string_view number);

/// Digits with a currency, a percent sign or separators of thousands. Neither 3+ nor 10-19 is one.
bool is_formatted_number(std::string_view cell);

[[noreturn]] void refuse_other_encoding(const std::string& place);

/// In quotes and cut short, for a message.
std::string quoted_cell(std::string_view cell);

}  // namespace lockstep
