#include "core/text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <optional>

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

}  // namespace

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

std::size_t parse_choice(std::string_view text, std::span<const std::string_view> names, std::string_view what) {
  const auto found = std::ranges::find(names, lower_case(trim(text)));
  if (found == names.end()) refuse("{} cannot be '{}'; choose from {}", what, text, fmt::join(names, ", "));
  return found - names.begin();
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
  if (seconds < 1) return fmt::format("{:.2g} s", seconds);
  if (seconds < 99.5) return fmt::format("{:g} s", std::round(seconds * 10) / 10);
  const long whole = std::lround(seconds);
  if (whole < 3600) return fmt::format("{} min {} s", whole / 60, whole % 60);
  return fmt::format("{} h {} min", whole / 3600, whole / 60 % 60);
}

}  // namespace lockstep
