#include "cli/text_streams.hpp"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <system_error>
#include <utility>

#include "core/console.hpp"
#include "core/error.hpp"

namespace lockstep {

bool TextOutput::operator()(std::string_view text) {
  monitor_.phase("writing the text");
  if (!print_text(text)) error_ = errno;
  return error_ == 0;
}

void TextOutput::check() const {
  if (error_ != 0 && error_ != EPIPE)
    throw_error(FailureKind::storage, "cannot write the text: {}", std::generic_category().message(error_));
}

std::optional<std::string> LineInput::operator()() {
  constexpr std::string_view kByteOrderMark = "\uFEFF";
  if (isatty(STDIN_FILENO) == 1) pass_on("> ");
  for (;;) {
    while (!has_ended_ && pending_.find('\n') == pending_.npos) read_more();
    if (pending_.empty()) return {};
    std::string line = pending_.substr(0, pending_.find('\n'));
    pending_.erase(0, line.size() + 1);
    if (std::exchange(is_at_start_, false) && line.starts_with(kByteOrderMark)) line.erase(0, kByteOrderMark.size());
    if (line.ends_with('\r')) line.pop_back();
    if (!trim(line).empty()) return line;
  }
}

void LineInput::read_more() {
  constexpr int kMillisecondsBetweenLooks = 100;
  constexpr std::size_t kMaxLineBytes = 16 << 20;
  if (pending_.size() > kMaxLineBytes) refuse("a message is longer than the limit of {}", format_bytes(kMaxLineBytes));
  monitor_.progress();
  if (pollfd input{STDIN_FILENO, POLLIN, 0}; poll(&input, 1, kMillisecondsBetweenLooks) <= 0) return;
  std::array<char, 1 << 16> bytes;
  const ssize_t count = read(STDIN_FILENO, bytes.data(), bytes.size());
  if (count < 0 && errno != EINTR && errno != EAGAIN) refuse("cannot read standard input: {}", errno_text());
  if (count > 0) pending_.append(bytes.data(), count);
  has_ended_ = count == 0;
}

}  // namespace lockstep
