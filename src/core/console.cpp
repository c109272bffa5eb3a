#include "core/console.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>

namespace lockstep {
namespace {

constexpr std::string_view kEraseLine = "\r\033[K";

std::atomic<bool> status_is_shown = false;

bool write_all(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(descriptor, text.data(), text.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) text.remove_prefix(written);
  }
  return true;
}

}  // namespace

bool print_error_line(std::string_view line) {
  return write_all(STDERR_FILENO, fmt::format("{}{}\n", status_is_shown.exchange(false) ? kEraseLine : "", line));
}

void say(std::string_view message) { print_error_line(fmt::format("lockstep: {}", message)); }

void show_status(std::string_view text) {
  const bool was_shown = status_is_shown.exchange(!text.empty());
  if (was_shown || !text.empty()) write_all(STDERR_FILENO, fmt::format("{}{}", kEraseLine, text));
}

bool print_line(std::string_view line) { return write_all(STDOUT_FILENO, fmt::format("{}\n", line)); }

}  // namespace lockstep
