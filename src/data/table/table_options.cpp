#include "data/table/table_options.hpp"

#include <algorithm>
#include <array>
#include <cctype>

#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {

std::vector<EmbedRequest> parse_embed(std::span<const std::string> items) {
  constexpr std::size_t kMaxWidth = 4096;
  std::vector<EmbedRequest> requests;
  std::string text;
  for (const std::string& item : items) {
    text += (text.empty() ? "" : ",") + item;
    const std::size_t colon = text.rfind(':');
    if (colon == text.npos || text.find_first_not_of("0123456789 ", colon + 1) != text.npos) continue;
    const std::size_t width = parse_count(trim(text.substr(colon + 1)), "a width in --embed");
    if (width == 0 || width > kMaxWidth) refuse("--embed has {}; a width is from 1 to {}", text, kMaxWidth);
    requests.push_back({std::string(trim(text.substr(0, colon))), width});
    text.clear();
  }
  if (!text.empty()) refuse("--embed has '{}' without the width of its vectors; write it like user:16,item:16", text);
  return requests;
}

std::string parse_separator(const std::string& text) {
  constexpr std::size_t kMaxLength = 4;
  if (lower_case(text) == "space") return " ";
  if (lower_case(text) == "tab" || text == "\\t") return "\t";
  const auto is_mark = [](unsigned char c) { return c < 0x80 && std::isalnum(c) == 0; };
  const char* const forbidden = text.size() > 1 ? "\"'\r\n \t" : "\"'\r\n";
  if (text.size() <= kMaxLength && std::ranges::all_of(text, is_mark) && text.find_first_of(forbidden) == text.npos)
    return text;
  refuse("--separator is '{}'; give space, tab, or up to {} ASCII characters that are no letters, digits or quotes",
         text, kMaxLength);
}

std::string_view option_for_tables(const ReadOptions& options) {
  for (const auto& [is_given, name] : std::to_array<std::pair<bool, std::string_view>>({
           {!options.categorical.empty(), "--categorical"},
           {!options.embed.empty(), "--embed"},
           {options.skip_unlabelled, "--skip-unlabelled"},
           {options.header != HeaderRow::automatic, "--header"},
           {!options.separator.empty(), "--separator"},
           {options.date_order != DateOrder::automatic, "--date-order"},
           {!options.encoding.empty(), "--encoding"},
       })) {
    if (is_given) return name;
  }
  return {};
}

}  // namespace lockstep
