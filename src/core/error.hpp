#pragma once

#include <fmt/format.h>

#include <string>
#include <utility>

#include "lockstep/error.hpp"

namespace lockstep {

template <class... Args>
[[noreturn]] void throw_error(FailureKind kind, fmt::format_string<Args...> message, Args&&... args) {
  throw Error(kind, fmt::format(message, std::forward<Args>(args)...));
}

/// Rejects bad input. The message gives the bad value, then the valid ones or the next step.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) {
  throw_error(FailureKind::input, message, std::forward<Args>(args)...);
}

/// The text of the current errno.
std::string errno_text();

}  // namespace lockstep
