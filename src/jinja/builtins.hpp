#pragma once

// The filters, tests, methods and functions that are implemented.

#include <span>
#include <string_view>

#include "jinja/value.hpp"

namespace lockstep::jinja {

enum class Family { filter, test, method, function };

struct Arguments {
  Value::Items positional;
  Value::Entries named;
};

struct Builtin {
  std::string_view name;
  /// Their names, with commas between. `body` gets them in that order, undefined where they were not given. With "*" it
  /// gets the arguments as they are.
  std::string_view parameters;
  /// `subject` is what stands before the filter, test or method. A function gets the local time there.
  Value (*body)(const Value& subject, const Arguments& arguments);

  Value call(const Value& subject, Arguments arguments) const;
};

/// Null if there is none of that name.
const Builtin* find_builtin(Family family, std::string_view name);
/// Refuses one that is not implemented.
const Builtin& builtin(Family family, std::string_view name);

/// Puts the arguments in the order of `parameters`. `callee` is for messages.
Value::Items bind_arguments(std::string_view callee, std::span<const std::string_view> parameters, Arguments arguments);

}  // namespace lockstep::jinja
