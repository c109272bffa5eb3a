#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <utility>

#include "core/text.hpp"
#include "lockstep/error.hpp"

namespace lockstep {

/// The arguments may be a file's own text, of any length and with any characters.
template <class... Args>
[[noreturn]] void throw_error(FailureKind kind, fmt::format_string<Args...> message, Args&&... args) {
  throw Error(kind, printable(fmt::format(message, std::forward<Args>(args)...)));
}

/// Rejects bad input. The message gives the bad value, then the valid ones or the next step.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) {
  throw_error(FailureKind::input, message, std::forward<Args>(args)...);
}

/// Every message of that kind holds these words, by which `lockstep run` knows that a later restart may succeed.
inline constexpr std::string_view kNotEnoughMemory = "not enough memory";

/// The text of the current errno.
std::string errno_text();

/// Checks a system call that sets errno, and that only a broken host fails. The message is "cannot ACTION: CAUSE".
inline void require_call(bool succeeded, std::string_view action) {
  if (!succeeded) throw_error(FailureKind::internal, "cannot {}: {}", action, errno_text());
}

}  // namespace lockstep
