#include "data/text/json_lines.hpp"

#include <charconv>

#include "core/error.hpp"

namespace lockstep {
namespace {

constexpr std::size_t kEscapeLength = 6;  // Of \uD83D.

bool starts_with_surrogate(std::string_view text, unsigned first) {
  unsigned code = 0;
  if (!text.starts_with("\\u") || text.size() < kEscapeLength) return false;
  std::from_chars(&text[2], text.data() + kEscapeLength, code, 16);
  return code >= first && code < first + 0x400;
}

std::string as_standard_json(std::string_view rest) {
  constexpr unsigned kHigh = 0xd800;
  constexpr unsigned kLow = 0xdc00;
  std::string json;
  const auto replace = [&](std::size_t length, std::string_view with) {
    json += with;
    rest.remove_prefix(std::min(length, rest.size()));
  };
  const auto copy = [&](std::size_t length) { replace(length, rest.substr(0, length)); };
  for (bool in_string = false; !rest.empty();) {
    if (starts_with_surrogate(rest, kHigh) && starts_with_surrogate(rest.substr(kEscapeLength), kLow)) {
      copy(2 * kEscapeLength);
    } else if (starts_with_surrogate(rest, kHigh) || starts_with_surrogate(rest, kLow)) {
      replace(kEscapeLength, "\uFFFD");
    } else if (!in_string && rest.starts_with("NaN")) {
      replace(3, "null");
    } else if (!in_string && (rest.starts_with("Infinity") || rest.starts_with("-Infinity"))) {
      replace(rest.find('y') + 1, "null");
    } else {
      in_string ^= rest.front() == '"';
      copy(rest.front() == '\\' ? 2 : 1);
    }
  }
  return json;
}

}  // namespace

Json parse_json_line(std::string_view line, const std::string& place) {
  constexpr std::size_t kMaxTokens = 500'000;
  if (find_json_fault(line, kMaxTokens).empty()) return Json::parse(line);
  const std::string standard = as_standard_json(line);
  if (const std::string fault = find_json_fault(standard, kMaxTokens); !fault.empty())
    refuse("{} is not sound JSON: {}", place, fault);
  return Json::parse(standard);
}

}  // namespace lockstep
