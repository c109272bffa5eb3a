#include "data/table/cells.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <limits>

#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

bool is_any_of(std::string_view cell, std::initializer_list<std::string_view> lower_case_spellings) {
  return std::ranges::any_of(lower_case_spellings, [&](std::string_view spelling) {
    return std::ranges::equal(cell, spelling, {}, [](char c) { return c >= 'A' && c <= 'Z' ? c + ('a' - 'A') : +c; });
  });
}

}  // namespace

std::optional<double> number_in(std::string_view cell) {
  constexpr std::string_view kMinusSign = "\u2212";
  const bool negated = cell.starts_with(kMinusSign);
  if (negated || cell.starts_with('+')) cell.remove_prefix(negated ? kMinusSign.size() : 1);
  double value = 0;
  const auto [stop, status] = std::from_chars(cell.begin(), cell.end(), value);
  if (stop == cell.end()) {
    if (status == std::errc::invalid_argument || std::isnan(value)) return std::nullopt;
    if (status == std::errc::result_out_of_range) value = cell.find('-', 1) == cell.npos ? HUGE_VAL : 0;
    return negated ? -value : value;
  }
  std::array<char, 64> copy;
  if (*stop != ',' || cell.size() > copy.size() || std::ranges::count(cell, ',') > 1) return std::nullopt;
  std::ranges::replace_copy(cell, copy.begin(), ',', '.');
  const std::optional<double> number = number_in({copy.data(), cell.size()});
  return number && negated ? -*number : number;
}

bool is_plainly_spelt(std::string_view number) {
  if (number.starts_with('-')) number.remove_prefix(1);
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  const std::string_view whole(number.begin(), std::ranges::find_if_not(number, is_digit));
  if (whole.empty() || is_zero_padded(whole) || number.size() > std::numeric_limits<double>::digits10) return false;
  const std::string_view rest = number.substr(whole.size());
  return rest.empty() || (rest.front() == '.' && rest.back() > '0' && std::ranges::all_of(rest.substr(1), is_digit) &&
                          !number.starts_with("0.0000"));
}

bool is_zero_padded(std::string_view number) {
  return number.size() > 1 && number[0] == '0' && number[1] >= '0' && number[1] <= '9';
}

bool is_missing(std::string_view cell) {
  return is_any_of(cell, {"", "na", "n/a", "nan", "-nan", "null", "#n/a", "<na>", "?", "\\n"});
}

bool is_none(std::string_view cell) { return is_any_of(cell, {"none", "nat"}); }

std::optional<bool> flag_in(std::string_view cell) {
  if (is_any_of(cell, {"true", "yes"})) return true;
  return is_any_of(cell, {"false", "no"}) ? std::optional(false) : std::nullopt;
}

std::string_view trimmed_cell(std::string_view cell) {
  constexpr std::string_view kNoBreakSpace = "\u00a0";
  while (!cell.empty()) {
    if (is_blank(cell.front())) {
      cell.remove_prefix(1);
    } else if (is_blank(cell.back())) {
      cell.remove_suffix(1);
    } else if (cell.starts_with(kNoBreakSpace)) {
      cell.remove_prefix(kNoBreakSpace.size());
    } else if (cell.ends_with(kNoBreakSpace)) {
      cell.remove_suffix(kNoBreakSpace.size());
    } else {
      break;
    }
  }
  return cell;
}

bool may_group_thousands(std::string_view number) {
  number.remove_prefix(std::min(number.find_first_not_of("+-"), number.size()));
  const std::size_t comma = number.find(',');
  return comma >= 1 && comma <= 3 && number.size() == comma + 4 && number.front() != '0';
}

bool is_formatted_number(std::string_view cell) {
  const std::size_t digit = cell.find_first_of("0123456789");
  return digit != cell.npos && cell.find_first_of("+-", digit) == cell.npos &&
         cell.find_first_not_of("0123456789+-.,'()%$ \u20ac\u00a3\u00a5\u00a0\u202f") == cell.npos;
}

void refuse_other_encoding(const std::string& place) {
  refuse("{}: the text is not UTF-8, and may be Windows-1252; give --encoding windows-1252, or the file's own", place);
}

std::string quoted_cell(std::string_view cell) {
  constexpr std::size_t kMaxBytes = 60;
  std::string text(cell.substr(0, kMaxBytes));
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' '; }, ' ');
  return '\'' + text + (cell.size() > kMaxBytes ? "...'" : "'");
}

}  // namespace lockstep
