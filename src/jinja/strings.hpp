#pragma once

// Python's string methods, on UTF-8. A byte that begins no character belongs to the character before it.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/text.hpp"

namespace lockstep::jinja {

std::size_t count_characters(std::string_view text);
std::int32_t code_point_of(std::string_view character);
std::string character_of(std::int32_t code_point);

/// In linear time.
std::size_t find_text(std::string_view text, std::string_view part);

enum class Sides { left, right, both };

/// Without `characters`, it strips white space.
std::string_view strip(std::string_view text, Sides sides, std::optional<std::string_view> characters = {});

/// Without a `separator`, it splits at runs of white space. A negative `max_splits` means any number.
std::vector<std::string_view> split_text(std::string_view text, std::optional<std::string_view> separator,
                                         std::int64_t max_splits);

enum class Case { lower, upper, capitalized };
std::string in_case(std::string_view text, Case wanted);

}  // namespace lockstep::jinja
