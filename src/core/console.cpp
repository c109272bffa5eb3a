#include "core/console.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <csignal>
#include <utility>

#include "core/error.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr int kPatienceMs = 1000;
constexpr int kForEver = -1;

std::atomic<bool> status_is_shown = false;
std::atomic<bool> reader_is_stuck = false;
bool keeps_notes_back = false;
std::string last_note;

/// Turns this thread's SIGPIPE into EPIPE. The signal's handler is the program's to choose, not the library's.
class WithoutSigpipe {
 public:
  // These calls fail only on bad arguments.
  WithoutSigpipe() {
    sigemptyset(&sigpipe_);
    sigaddset(&sigpipe_, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &sigpipe_, &earlier_mask_);
  }
  WithoutSigpipe(const WithoutSigpipe&) = delete;
  WithoutSigpipe& operator=(const WithoutSigpipe&) = delete;
  ~WithoutSigpipe() {
    const int cause = errno;
    const timespec at_once{};
    if (cause == EPIPE) sigtimedwait(&sigpipe_, nullptr, &at_once);
    pthread_sigmask(SIG_SETMASK, &earlier_mask_, nullptr);
    errno = cause;
  }

 private:
  sigset_t sigpipe_{};
  sigset_t earlier_mask_{};
};

// A pipe that polls as writable takes PIPE_BUF bytes without blocking.
bool write_to_stream(int stream, std::string_view text, int patience_ms) {
  const WithoutSigpipe guard;
  while (!text.empty()) {
    pollfd output{stream, POLLOUT};
    const int ready = poll(&output, 1, patience_ms);
    if (ready == 0) return false;
    const ssize_t written = ready < 0 ? -1 : write(stream, text.data(), std::min<std::size_t>(text.size(), PIPE_BUF));
    if (written < 0 && errno != EINTR && errno != EAGAIN) return false;
    if (written > 0) text.remove_prefix(written);
  }
  return true;
}

std::string_view erase_status() { return status_is_shown.exchange(false) ? kEraseLine : ""; }

}  // namespace

// /dev/null is opened read-only, so that a write to a closed stream still fails.
void reserve_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) require_call(open("/dev/null", O_RDONLY) >= 0, "open /dev/null");
  }
}

// A stuck reader is waited for once, and not for each line.
void pass_on(std::string_view text) {
  reader_is_stuck = !write_to_stream(STDERR_FILENO, text, reader_is_stuck ? 0 : kPatienceMs);
}

void say(std::string_view message) {
  std::string text = fmt::format("{}lockstep: ", erase_status());
  for (std::size_t start = 0; start <= message.size();) {
    const std::size_t end = std::min(message.find('\n', start), message.size());
    text += printable(message.substr(start, end - start)) + '\n';
    start = end + 1;
  }
  pass_on(text);
}

void show_status(std::string_view text) {
  const bool was_shown = status_is_shown.exchange(!text.empty());
  if (was_shown || !text.empty()) pass_on(fmt::format("{}{}", kEraseLine, text));
}

void note(std::string_view message) {
  if (!keeps_notes_back || message.starts_with("warning: ")) return say(message);
  if (!message.starts_with(' ')) last_note = message;
}

void keep_notes_back(bool quiet) { keeps_notes_back = quiet; }
bool notes_are_kept_back() { return keeps_notes_back; }

void say_last_note() {
  if (!last_note.empty()) say(std::exchange(last_note, ""));
}

bool print_text(std::string_view text) { return write_to_stream(STDOUT_FILENO, text, kForEver); }

bool print_line(std::string_view line) { return print_text(fmt::format("{}\n", line)); }

bool print_error_line(std::string_view line) {
  return write_to_stream(STDERR_FILENO, fmt::format("{}{}\n", erase_status(), line), kForEver);
}

}  // namespace lockstep
