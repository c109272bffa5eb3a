#pragma once

// What a person reads goes to standard error, and what a script reads to standard output. Each call is one write,
// without a lock, so that the watchdog can speak whatever another thread is stuck in.

#include <string_view>

namespace lockstep {

/// Writes "lockstep: ", `message` and a newline to standard error, in place of the status line.
void say(std::string_view message);

/// Replaces the line that is redrawn on a terminal. Empty text erases it.
void show_status(std::string_view text);

/// Writes `line` and a newline to standard output. False if that failed.
bool print_line(std::string_view line);

/// The same on standard error, in place of the status line.
bool print_error_line(std::string_view line);

}  // namespace lockstep
