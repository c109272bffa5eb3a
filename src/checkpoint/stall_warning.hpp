#pragma once

#include <atomic>
#include <string>

#include "core/ticker.hpp"
#include "lockstep/job.hpp"

namespace lockstep {

/// Monitors a write in the background, which the watchdog cannot see while the rank trains on. It warns if the write
/// does not advance for the job's timeout.
class StallWarning final : public Monitor {
 public:
  /// `what` is being written.
  StallWarning(Job& job, std::string what);

  void phase(std::string_view /*name*/) override {}
  void progress() override;

 private:
  void look();

  Job& job_;
  std::string what_;
  double timeout_seconds_;
  std::atomic<int> idle_ticks_ = 0;  ///< Ticks are counted, so that a job which was suspended loses no time.
  Ticker ticker_;
};

}  // namespace lockstep
