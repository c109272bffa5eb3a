#pragma once

#include <chrono>

namespace lockstep {

/// Seconds on a clock that never jumps, from an arbitrary start.
inline double now_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace lockstep
