#include "report/terminal.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "core/file_descriptor.hpp"
#include "watch/launcher.hpp"

namespace lockstep {
namespace {

std::optional<int> columns_of(int descriptor) {
  constexpr int kDefaultColumns = 80;
  winsize size{};
  if (ioctl(descriptor, TIOCGWINSZ, &size) != 0) return {};
  return size.ws_col > 0 ? size.ws_col : kDefaultColumns;
}

// A launcher gives each rank a pipe, and copies it to its own standard error.
std::optional<int> columns_of_launcher() {
  std::error_code error;
  if (!std::filesystem::is_fifo("/proc/self/fd/2", error)) return {};
  const std::filesystem::path launcher_output = fmt::format("/proc/{}/fd/2", getppid());
  if (!std::filesystem::is_character_file(launcher_output, error)) return {};
  const FileDescriptor device(open(launcher_output.c_str(), O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC));
  return columns_of(device.get());
}

std::optional<int> columns_of_supervisor() {
  const char* const text = std::getenv(kColumnsVariable);
  int columns = 0;
  if (text != nullptr) std::from_chars(text, text + std::strlen(text), columns);
  return columns > 0 ? std::optional(columns) : std::nullopt;
}

}  // namespace

std::optional<int> terminal_columns() {
  if (const std::optional<int> columns = columns_of(STDERR_FILENO)) return columns;
  if (const std::optional<int> columns = columns_of_supervisor()) return columns;
  return find_launch() ? columns_of_launcher() : std::nullopt;
}

std::string progress_bar(double share, std::string_view text) {
  constexpr int kColumnsWithoutTerminal = 100;
  // A line that reached the last column would wrap, and could not be redrawn.
  const int room = terminal_columns().value_or(kColumnsWithoutTerminal) - 1;
  const int width = std::clamp(room - static_cast<int>(text.size()) - 3, 5, 30);
  const auto filled = static_cast<int>(width * std::clamp(share, 0.0, 1.0));
  return fmt::format("[{}{}] {}", std::string(filled, '#'), std::string(width - filled, '.'), text).substr(0, room);
}

}  // namespace lockstep
