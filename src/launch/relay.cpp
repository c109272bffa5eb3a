#include "launch/relay.hpp"

#include <fmt/format.h>

#include <climits>
#include <utility>

#include "core/console.hpp"

namespace lockstep {

void Relay::add(std::string_view text) {
  constexpr std::size_t kKeptBytes = std::size_t{4} << 20;
  backlog_ += text;
  if (backlog_.size() > 2 * kKeptBytes) backlog_.erase(0, backlog_.size() - kKeptBytes);
  if (!text.empty()) mid_line_ = !text.ends_with('\n') && !text.ends_with(kEraseLine);
}

void Relay::say(std::string_view message) { add(fmt::format("{}lockstep: {}\n", mid_line_ ? "\n" : "", message)); }

void Relay::write_some() {
  pass_on(std::string_view(backlog_).substr(0, PIPE_BUF));
  backlog_.erase(0, PIPE_BUF);
}

void Relay::flush() { pass_on(std::exchange(backlog_, "")); }

}  // namespace lockstep
