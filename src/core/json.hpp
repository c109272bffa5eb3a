#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

namespace lockstep {

using Json = nlohmann::ordered_json;
using SortedJson = nlohmann::json;  // For files that users give: it finds a key without a linear search.

/// One line. Bytes that are not UTF-8, as a file's name may hold, become U+FFFD.
inline std::string json_line(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

/// Why a user's JSON must not be parsed, or nothing. It builds no tree, which can take 40 times the text's memory.
/// A repeated key is a fault, since the parser would let the last win.
std::string find_json_fault(std::string_view text, std::size_t max_tokens);

/// Refuses a fault, in words that name `origin`.
SortedJson parse_json(std::string_view text, std::string_view origin, std::size_t max_tokens = 500'000);

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

}  // namespace lockstep
