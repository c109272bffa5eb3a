#pragma once

#include <array>
#include <functional>
#include <string_view>

#include "lockstep/error.hpp"
#include "watch/script/script_verdict.hpp"

namespace lockstep {

inline constexpr auto kOnHangNames = std::to_array<std::string_view>({"report", "end"});

/// From the variables LOCKSTEP_TIMEOUT, LOCKSTEP_ON_HANG and so on.
struct ScriptPolicy {
  ScriptTimeouts timeouts{.timeout = 30};
  bool ends_hangs = false;
  double grace_seconds = 30;
  bool json = false;

  /// A bad value is passed to `refused`, and leaves the default.
  static ScriptPolicy from_environment(const std::function<void(const Error&)>& refused);

  bool may_end() const { return ends_hangs || timeouts.startup > 0 || timeouts.stall > 0; }
};

}  // namespace lockstep
