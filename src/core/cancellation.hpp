#pragma once

#include <atomic>
#include <optional>

#include "core/clock.hpp"

namespace lockstep {

struct Cancelled {};

/// Tells long work when to give up.
struct Cancellation {
  const std::atomic<bool>& is_requested;
  std::optional<double> deadline_seconds;  ///< By `now_seconds`.

  /// Throws `Cancelled` if that time has come. Any thread may call it.
  void check() const {
    if (is_requested.load(std::memory_order_relaxed) || (deadline_seconds && now_seconds() >= *deadline_seconds))
      throw Cancelled();
  }
};

}  // namespace lockstep
