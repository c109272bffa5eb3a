#include "launch/relay.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>

namespace lockstep {

void Relay::add(std::string_view text) {
  backlog_ += text;
  if (!text.empty()) mid_line_ = !text.ends_with('\n') && !text.ends_with("\r\033[K");
}

void Relay::say(std::string_view message) { add(fmt::format("{}lockstep: {}\n", mid_line_ ? "\n" : "", message)); }

void Relay::write_some() {
  const ssize_t written = write(STDERR_FILENO, backlog_.data(), std::min<std::size_t>(backlog_.size(), PIPE_BUF));
  if (written >= 0) {
    backlog_.erase(0, written);
  } else if (errno != EINTR && errno != EAGAIN) {
    backlog_.clear();
  }
}

void Relay::flush() {
  for (pollfd output{STDERR_FILENO, POLLOUT}; !is_empty() && poll(&output, 1, -1) > 0;) write_some();
}

}  // namespace lockstep
