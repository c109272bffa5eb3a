#pragma once

#include <chrono>
#include <thread>

namespace lockstep {

/// Paces a polling loop: it spins briefly, then yields so that ranks can share a core, and sleeps through long waits.
class Backoff {
 public:
  void pause() {
    if (++rounds_ > kYieldsBeforeSleep) {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    } else if (rounds_ > kSpinsBeforeYield) {
      std::this_thread::yield();
    }
  }

 private:
  static constexpr long kSpinsBeforeYield = 200;
  static constexpr long kYieldsBeforeSleep = 20'000;

  long rounds_ = 0;
};

}  // namespace lockstep
