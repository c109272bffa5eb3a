#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "core/memory.hpp"

namespace lockstep {

/// How far a GPU has got. Every few kernels it writes a tick into the host's memory, where any thread may read it with
/// no call into a driver that may be stuck.
struct DeviceGauge {
  enum class State {
    idle,
    working,
    parked,  ///< Its next work follows a collective, and so waits for other ranks.
  };

  std::uint64_t ticks() const { return word() / 2; }

  State state() const {
    const std::uint64_t due = issued.load();
    const std::uint64_t now = word();
    return now / 2 >= due ? State::idle : now % 2 == 1 ? State::parked : State::working;
  }

  std::string bus_id;
  Buffer shown;                           ///< One word: twice the ticks, plus 1 if the last was before a collective.
  std::atomic<std::uint64_t> issued = 0;  ///< The ticks that the GPU has been given.

 private:
  std::uint64_t word() const { return std::atomic_ref(shown.as<std::uint64_t>()[0]).load(); }
};

}  // namespace lockstep
