#pragma once

// Standard input and output, for the commands that generate text.

#include <optional>
#include <string>
#include <string_view>

#include "lockstep/monitor.hpp"

namespace lockstep {

class TextOutput {
 public:
  explicit TextOutput(Monitor& monitor) : monitor_(monitor) {}

  /// Returns whether it could write.
  bool operator()(std::string_view text);
  /// Throws for a failed write, unless the reader had merely had enough, as head does.
  void check() const;

 private:
  Monitor& monitor_;
  int error_ = 0;
};

class LineInput {
 public:
  explicit LineInput(Monitor& monitor) : monitor_(monitor) {}

  /// The next line that is not blank, or nothing at the end. A person may take any time over it.
  std::optional<std::string> operator()();

 private:
  void read_more();

  Monitor& monitor_;
  std::string pending_;
  bool is_at_start_ = true;
  bool has_ended_ = false;
};

}  // namespace lockstep
