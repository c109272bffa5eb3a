#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string_view>

#include "core/clock.hpp"
#include "core/console.hpp"
#include "core/text.hpp"

namespace lockstep {

/// Says now and then how far a long parse has got.
class ReadProgress {
 public:
  void add_row(std::string_view file) {
    if (++rows_ % kRowsBetweenLooks != 0 || now_seconds() < due_seconds_) return;
    if (!notes_are_kept_back()) say(fmt::format("reading {}: {} so far", file, format_count(rows_, "row")));
    due_seconds_ = now_seconds() + kSecondsBetweenLines;
  }

 private:
  static constexpr std::uint64_t kRowsBetweenLooks = 64;
  static constexpr double kSecondsBetweenLines = 2;

  std::uint64_t rows_ = 0;
  double due_seconds_ = now_seconds() + kSecondsBetweenLines;
};

}  // namespace lockstep
