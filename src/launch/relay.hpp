#pragma once

#include <string>
#include <string_view>

namespace lockstep {

/// Text on its way to standard error. It waits here, so that a slow reader cannot keep the supervisor or the ranks from
/// their job. If too much piles up, the oldest is dropped, since a job's last words say most.
class Relay {
 public:
  void add(std::string_view text);

  /// Adds a message of the supervisor's own, on a fresh line.
  void say(std::string_view message);

  bool is_empty() const { return backlog_.empty(); }

  /// Does not block if standard error has just been found writable.
  void write_some();

  /// Drops what a stuck reader does not take.
  void flush();

 private:
  std::string backlog_;
  bool mid_line_ = false;
};

}  // namespace lockstep
