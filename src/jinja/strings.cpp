#include "jinja/strings.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "jinja/limits.hpp"

namespace lockstep::jinja {
namespace {

bool is_space(std::string_view character) {
  const std::int32_t code = code_point_of(character);
  const utf8proc_category_t category = utf8proc_category(code);
  return (code >= '\t' && code <= '\r') || (code >= 0x1c && code <= 0x1f) || code == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

// Python turns these into several characters, or maps them by their neighbours.
bool has_special_casing(std::int32_t code) {
  constexpr std::array kSingles{0xdf, 0x130, 0x149, 0x1f0, 0x390, 0x3a3, 0x3b0, 0x587};
  return std::ranges::count(kSingles, code) > 0 || (code >= 0x1e96 && code <= 0x1e9a) ||
         (code >= 0x1f50 && code <= 0x1fff) || (code >= 0xfb00 && code <= 0xfb17);
}

std::size_t find_space(std::string_view text) {
  for (std::string_view rest = text; !rest.empty();) {
    if (const std::string_view character = take_character(rest); is_space(character))
      return character.data() - text.data();
  }
  return text.npos;
}

}  // namespace

std::size_t count_characters(std::string_view text) {
  return text.empty() ? 0 : 1 + std::ranges::count_if(text.substr(1), begins_character);
}

std::int32_t code_point_of(std::string_view character) {
  std::int32_t code = 0;
  const auto* const bytes = reinterpret_cast<const utf8proc_uint8_t*>(character.data());
  return utf8proc_iterate(bytes, std::ssize(character), &code) > 0 ? code : 0xfffd;
}

std::string character_of(std::int32_t code_point) {
  if (!utf8proc_codepoint_valid(code_point)) fault("{:#x} is no character of Unicode", code_point);
  std::array<utf8proc_uint8_t, 4> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(code_point, bytes.data())};
}

std::size_t find_text(std::string_view text, std::string_view part) {
  if (part.empty() || text.empty()) return part.empty() ? 0 : text.npos;
  const void* const found = memmem(text.data(), text.size(), part.data(), part.size());
  return found == nullptr ? text.npos : static_cast<const char*>(found) - text.data();
}

std::string_view strip(std::string_view text, Sides sides, std::optional<std::string_view> characters) {
  constexpr std::size_t kMaxBytesToStrip = 256;
  if (characters && characters->size() > kMaxBytesToStrip)
    fault("the characters to strip are over the limit of {} bytes", kMaxBytesToStrip);
  const auto goes = [&](std::string_view one) {
    return characters ? characters->find(one) != text.npos : is_space(one);
  };
  for (std::string_view rest = text; sides != Sides::right && !rest.empty() && goes(take_character(rest));) text = rest;
  while (sides != Sides::left && !text.empty()) {
    std::size_t last = text.size() - 1;
    while (last > 0 && !begins_character(text[last])) --last;
    if (!goes(text.substr(last))) break;
    text = text.substr(0, last);
  }
  return text;
}

std::vector<std::string_view> split_text(std::string_view text, std::optional<std::string_view> separator,
                                         std::int64_t max_splits) {
  if (separator && separator->empty()) fault("an empty separator is not implemented");
  std::vector<std::string_view> pieces;
  for (;; check_size(pieces.size() * kItemBytes)) {
    if (!separator && (text = strip(text, Sides::left)).empty()) return pieces;
    const std::size_t end = std::ssize(pieces) == max_splits ? text.npos
                            : separator                      ? find_text(text, *separator)
                                                             : find_space(text);
    pieces.push_back(text.substr(0, end));
    if (end == text.npos) return pieces;
    text.remove_prefix(end + separator.value_or("").size());
  }
}

std::string in_case(std::string_view text, Case wanted) {
  std::string result;
  while (!text.empty()) {
    const std::string_view character = take_character(text);
    const std::int32_t code = code_point_of(character);
    if (has_special_casing(code)) fault("changing the case of '{}' is not implemented", character);
    const std::int32_t changed = wanted == Case::upper                           ? utf8proc_toupper(code)
                                 : wanted == Case::capitalized && result.empty() ? utf8proc_totitle(code)
                                                                                 : utf8proc_tolower(code);
    result += character_of(changed);
    result += character.substr(std::min(character.size(), character_of(code).size()));
  }
  return result;
}

}  // namespace lockstep::jinja
