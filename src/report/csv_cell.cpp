#include "report/csv_cell.hpp"

#include <charconv>

namespace lockstep {
namespace {

// Such as -1 or +2.5e3, but not -inf, which a spreadsheet takes for a name.
bool is_signed_number(std::string_view text) {
  if (text.size() < 2 || (text[0] != '-' && text[0] != '+') || text.find_first_of("0123456789.") != 1) return false;
  double value = 0;
  return std::from_chars(text.data() + 1, text.data() + text.size(), value).ptr == text.data() + text.size();
}

bool looks_like_formula(std::string_view text) {
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  if (text == "+" || text == "-") return false;
  return first != std::string_view::npos && text.find_first_of("=+-@") == first && !is_signed_number(text);
}

}  // namespace

std::string csv_cell(std::string_view text) {
  const bool is_formula = looks_like_formula(text);
  // Some spreadsheets split at semicolons and tabs too.
  const bool needs_quotes =
      text.find_first_of(",;\"\t\r\n") != std::string_view::npos || text.starts_with(' ') || text.ends_with(' ');
  if (!is_formula && !needs_quotes) return std::string(text);
  std::string cell = is_formula ? "\"'" : "\"";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  return cell + '"';
}

}  // namespace lockstep
