#include "core/text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <utf8proc.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstring>
#include <numeric>
#include <optional>
#include <tuple>
#include <utility>

#include "core/error.hpp"

namespace lockstep {
namespace {

template <class Number>
std::optional<Number> to_number(std::string_view text) {
  text = trim(text);
  if (text.starts_with('+')) text.remove_prefix(1);
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

std::string without_controls(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    utf8proc_int32_t letter = 0;
    const auto bytes =
        utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &letter);
    if (bytes < 0) {
      shown += "\uFFFD";
    } else if (utf8proc_category(letter) == UTF8PROC_CATEGORY_CC && letter != '\t') {
      shown += fmt::format("\\x{:02x}", letter);
    } else {
      shown += text.substr(0, bytes);
    }
    text.remove_prefix(std::max<std::ptrdiff_t>(bytes, 1));
  }
  return shown;
}

}  // namespace

std::size_t valid_utf8_bytes(std::string_view text) {
  const auto* const bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  std::size_t at = 0;
  for (utf8proc_int32_t letter = 0; at < text.size();) {
    const std::ptrdiff_t length =
        bytes[at] < 0x80 ? 1 : utf8proc_iterate(bytes + at, std::ssize(text.substr(at)), &letter);
    if (length < 0) break;
    at += length;
  }
  return at;
}

std::string_view take_character(std::string_view& text) {
  const std::string_view character(text.begin(), std::find_if(text.begin() + 1, text.end(), begins_character));
  text.remove_prefix(character.size());
  return character;
}

std::size_t character_start(std::string_view text, std::size_t place) {
  while (place > 0 && (text[place] & 0xc0) == 0x80) --place;
  return place;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kSpaces);
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(kSpaces) + 1 - first);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (;;) {
    const std::size_t end = text.find(separator);
    pieces.push_back(trim(text.substr(0, end)));
    if (end == std::string_view::npos) return pieces;
    text.remove_prefix(end + 1);
  }
}

std::vector<std::string> words_in_name(std::string_view name) {
  std::vector<std::string> words;
  for (unsigned char before = ' '; const unsigned char letter : name) {
    const bool starts_word = std::isalpha(before) == 0 || (std::islower(before) != 0 && std::isupper(letter) != 0);
    before = letter;
    if (std::isalpha(letter) == 0) continue;
    (starts_word ? words.emplace_back() : words.back()) += static_cast<char>(std::tolower(letter));
  }
  return words;
}

std::uint64_t parse_count(std::string_view text, std::string_view what) {
  if (const auto count = to_number<std::uint64_t>(text)) return *count;
  refuse("{} takes a whole number from 0 to 2^64 - 1, in digits alone, not '{}'", what, text);
}

double parse_real(std::string_view text, std::string_view what) {
  if (const auto real = to_number<double>(text); real && std::isfinite(*real)) return *real;
  refuse("{} takes a number such as 0.01 or 1e-2, not '{}'", what, text);
}

double parse_seconds(std::string_view text, std::string_view what) {
  constexpr std::array<std::pair<std::string_view, double>, 6> kUnits{
      {{"ms", 1e-3}, {"s", 1}, {"min", 60}, {"m", 60}, {"h", 3600}, {"", 1}}};
  const std::string lower = lower_case(trim(text));
  for (const auto& [unit, seconds] : kUnits) {
    if (!lower.ends_with(unit)) continue;
    const auto count = to_number<double>(std::string_view(lower).substr(0, lower.size() - unit.size()));
    if (count && std::isfinite(*count * seconds) && *count >= 0) return *count * seconds;
  }
  refuse("{} takes a time such as 30s, 500ms, 10m or 2h, not '{}'", what, text);
}

std::uint64_t parse_bytes(std::string_view text, std::string_view what) {
  std::string digits = lower_case(trim(text));
  if (digits.ends_with('b')) digits.resize(digits.size() - (digits.ends_with("ib") ? 2 : 1));
  const std::size_t power = digits.empty() ? std::string::npos : std::string_view("kmg").find(digits.back());
  if (power != std::string::npos) digits.pop_back();
  const double bytes =
      to_number<double>(digits).value_or(-1) * (power == std::string::npos ? 1 : 1 << (10 * (power + 1)));
  if (bytes >= 0 && bytes <= 0x1p50) return static_cast<std::uint64_t>(bytes);
  refuse("{} takes a size such as 4096, 64K, 16M or 1G, not '{}'", what, text);
}

std::size_t parse_choice(std::string_view text, std::span<const std::string_view> names, std::string_view what) {
  const auto found = std::ranges::find(names, lower_case(trim(text)));
  if (found == names.end()) refuse("{} cannot be '{}'; choose from {}", what, text, fmt::join(names, ", "));
  return found - names.begin();
}

std::string printable(std::string_view text, std::size_t max_bytes) {
  if (text.size() <= max_bytes) return without_controls(text);
  const std::size_t kept = max_bytes / 3;
  return fmt::format("{}[...]{}", without_controls(text.substr(0, character_start(text, kept))),
                     without_controls(text.substr(character_start(text, text.size() - kept))));
}

std::string format_count(std::uint64_t count) { return fmt::format("{}", fmt::group_digits(count)); }

std::string format_count(std::uint64_t count, std::string_view noun) {
  const char* plural = noun.ends_with('s') ? "es" : "s";
  return fmt::format("{} {}{}", format_count(count), noun, count == 1 ? "" : plural);
}

std::string format_bytes(double bytes) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  std::size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return fmt::format("{:.{}f} {}", bytes, unit == 0 ? 0 : 1, kUnits.at(unit));
}

std::string format_seconds(double seconds) {
  if (seconds < 1) return fmt::format("{:.2g} s", std::round(seconds * 1000) / 1000);
  if (seconds < 99.5) return fmt::format("{:g} s", std::round(seconds * 10) / 10);
  const long whole = std::lround(seconds);
  if (whole < 3600) return fmt::format("{} min {} s", whole / 60, whole % 60);
  return fmt::format("{} h {} min", whole / 3600, whole / 60 % 60);
}

std::string format_hash(std::uint64_t hash) { return fmt::format("{:016x}", hash); }

std::string format_ranks(std::span<const int> ranks) {
  constexpr std::size_t kMaxRuns = 6;
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  std::size_t first = 0;
  for (std::size_t runs = 0; first < ranks.size() && runs < kMaxRuns; ++runs) {
    std::size_t last = first;
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    text += fmt::format("{}{}", first == 0 ? "" : ", ", ranks[first]);
    if (last > first) text += fmt::format("-{}", ranks[last]);
    first = last + 1;
  }
  return first < ranks.size() ? fmt::format("{} and {} more", text, format_count(ranks.size() - first)) : text;
}

std::string format_list(std::span<const std::string> items, std::size_t maximum) {
  constexpr std::size_t kMaxItemBytes = 400;
  const std::size_t shown = std::min(items.size(), maximum);
  std::string text;
  for (std::size_t i = 0; i < shown; ++i) text += (i == 0 ? "" : ", ") + printable(items[i], kMaxItemBytes);
  return shown < items.size() ? fmt::format("{} and {} more", text, format_count(items.size() - shown)) : text;
}

std::string shell_words(std::span<const std::string> words) {
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || std::strchr("%+,-./:=@_", c) != nullptr; };
  std::string line;
  for (const std::string& word : words) {
    if (!line.empty()) line += ' ';
    const char* const quote = !word.empty() && std::ranges::all_of(word, is_plain) ? "" : "'";
    line += quote;
    for (const char letter : word) line += letter == '\'' ? R"('\'')" : std::string(1, letter);
    line += quote;
  }
  return line;
}

std::string_view closest_name(std::string_view word, std::span<const std::string_view> names) {
  std::string_view best;
  std::size_t best_distance = std::min<std::size_t>(word.size() / 2, 2) + 1;
  for (const std::string_view name : names) {
    if (word.size() >= name.size() + best_distance) continue;
    const std::size_t distance = word.size() > 2 && name.starts_with(word) ? 1 : edit_distance(word, name);
    if (distance < best_distance) std::tie(best, best_distance) = std::pair(name, distance);
  }
  return best;
}

}  // namespace lockstep
