#pragma once

#include <chrono>
#include <ctime>

namespace lockstep {

/// Seconds on a clock that never jumps, from an arbitrary start.
inline double now_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// Seconds since 1970, for people and for other processes.
inline double unix_seconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// The calendar time in this host's time zone, which fmt can format.
inline std::tm to_local_time(std::time_t time) {
  std::tm parts{};
  localtime_r(&time, &parts);
  return parts;
}

}  // namespace lockstep
