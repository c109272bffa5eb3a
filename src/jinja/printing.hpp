#pragma once

#include <optional>
#include <string>

#include "jinja/value.hpp"

namespace lockstep::jinja {

/// As Python's str.
std::string to_text(const Value& value);

/// The arguments of Python's json.dumps.
struct JsonStyle {
  bool is_ascii = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
  bool sorts_keys = false;
};

std::string to_json(const Value& value, const JsonStyle& style);

}  // namespace lockstep::jinja
