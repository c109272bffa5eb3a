#pragma once

#include <string>
#include <string_view>

#include "core/json.hpp"

namespace lockstep {

/// One line of valid UTF-8, as Python's json module writes it: NaN and Infinity become null, and half a surrogate pair
/// U+FFFD. Refuses any other fault, in words that name `place`.
Json parse_json_line(std::string_view line, const std::string& place);

}  // namespace lockstep
