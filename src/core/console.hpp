#pragma once

// What a person reads goes to standard error, and what a script reads to standard output. No call takes a lock, so
// that the watchdog can speak whatever another thread is stuck in, and none raises SIGPIPE.

#include <string_view>

namespace lockstep {

inline constexpr std::string_view kEraseLine = "\r\033[K";

/// Keeps files from getting the number of a standard stream that was closed, and with it that stream's text.
void reserve_standard_streams();

// A job matters more than its messages, so these drop their text if standard error is closed or stays full.

/// Writes "lockstep: ", `message` and a newline, in place of the status line. Each line is made `printable`.
void say(std::string_view message);

/// Replaces the line that is redrawn on a terminal. Empty text erases it.
void show_status(std::string_view text);

/// Writes `text` as it is.
void pass_on(std::string_view text);

// Notes are for the job's thread alone.

/// Like `say`, for what `--quiet` leaves out: all that does not start with "warning: ".
void note(std::string_view message);

void keep_notes_back(bool quiet);
bool notes_are_kept_back();

/// Says the last note that was kept back. One that is indented only adds detail to another, and does not count.
void say_last_note();

// These wait for their reader, and return false, with errno set, if they failed.

/// Writes to standard output: `text` as it is, or `line` and a newline.
bool print_text(std::string_view text);
bool print_line(std::string_view line);

/// Like `print_line`, on standard error and in place of the status line.
bool print_error_line(std::string_view line);

}  // namespace lockstep
