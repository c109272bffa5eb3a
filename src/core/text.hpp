#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);

/// Every piece between separators, trimmed, empty ones included.
std::vector<std::string_view> split(std::string_view text, char separator);

/// In lower case: "seg_train" gives seg and train, and "PassengerId" passenger and id. Only ASCII letters count.
std::vector<std::string> words_in_name(std::string_view name);

// Each parser takes the whole text, and refuses in words that name `what`, such as "--batch-size".
std::uint64_t parse_count(std::string_view text, std::string_view what);
double parse_real(std::string_view text, std::string_view what);
/// "30", "30s", "500ms", "10m" or "2h".
double parse_seconds(std::string_view text, std::string_view what);
/// "4096", "64K", "16M" or "1G", in powers of 1024.
std::uint64_t parse_bytes(std::string_view text, std::string_view what);
/// The place of `text` among `names`, whatever its letter case.
std::size_t parse_choice(std::string_view text, std::span<const std::string_view> names, std::string_view what);

/// For an enumeration whose values count up from 0 in the order of `names`.
template <class Enum, std::size_t N>
Enum parse_enum(std::string_view text, const std::array<std::string_view, N>& names, std::string_view what) {
  return static_cast<Enum>(parse_choice(text, names, what));
}

template <class Enum, std::size_t N>
std::string name_in(const std::array<std::string_view, N>& names, Enum value) {
  return std::string(names.at(static_cast<std::size_t>(value)));
}

/// Safe to show: control characters are spelt out, as in \x1b, and a text beyond `max_bytes` loses its middle.
std::string printable(std::string_view text, std::size_t max_bytes = 4000);

/// How many of the first bytes are whole characters of UTF-8.
std::size_t valid_utf8_bytes(std::string_view text);

/// False for a byte that continues a character of UTF-8, and for one that UTF-8 never has.
inline bool begins_character(char byte) { return (byte & 0xc0) != 0x80 && static_cast<unsigned char>(byte) < 0xf8; }

/// Removes the first character of `text`, which is not empty, and returns it.
std::string_view take_character(std::string_view& text);

/// The nearest start of a UTF-8 character at or before `place`.
std::size_t character_start(std::string_view text, std::size_t place);

/// "60,000"
std::string format_count(std::uint64_t count);
/// "1 rank", "60,000 rows"
std::string format_count(std::uint64_t count, std::string_view noun);
/// "44.9 MiB"
std::string format_bytes(double bytes);
/// "0.25 s", "3 min 20 s"
std::string format_seconds(double seconds);
/// 16 hexadecimal digits.
std::string format_hash(std::uint64_t hash);
/// "rank 3", "ranks 0-2, 5". `ranks` ascends; a long list is cut short, and counted.
std::string format_ranks(std::span<const int> ranks);
/// "a, b, c", with at most `maximum` items and a count of the rest. A long item is cut short.
std::string format_list(std::span<const std::string> items, std::size_t maximum = 4);

/// As one would type them in a shell, with quotes where needed.
std::string shell_words(std::span<const std::string> words);

/// The one of `names` that `word` is most likely a slip for, or nothing.
std::string_view closest_name(std::string_view word, std::span<const std::string_view> names);

}  // namespace lockstep
