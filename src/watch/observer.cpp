#include "watch/observer.hpp"

#include <pthread.h>

#include <utility>

#include "core/clock.hpp"
#include "core/error.hpp"

namespace lockstep {

Observer::Observer(const Watched& watched, double timeout_seconds)
    : watched_(watched),
      longest_gap_seconds_(timeout_seconds > 0 ? std::clamp(timeout_seconds / 4, 0.02, 0.5) : 0.5),
      last_look_(now_seconds()) {
  if (pthread_getcpuclockid(pthread_self(), &cpu_clock_) != 0) {
    throw_error(FailureKind::internal, "this system has no clock for a thread's CPU time");
  }
}

double Observer::look() {
  const double real_now = now_seconds();
  const double gap = real_now - std::exchange(last_look_, real_now);
  now_ += std::min(gap, longest_gap_seconds_);
  if (gap > 3 * longest_gap_seconds_) woke_at_ = now_;

  const Position before = std::exchange(position_, watched_.position());
  const std::uint64_t advances_before = std::exchange(advances_, watched_.advances());
  const bool computes = used_the_cpu() && position_.renewal == Renewal::by_cpu_time && !position_.waiting &&
                        position_.busy_gpu.view().empty();
  if (computes || advances_ != advances_before) advanced_at_ = now_;
  if (position_.waits_ended != before.waits_ended) met_others_at_ = now_;
  return now_;
}

bool Observer::used_the_cpu() {
  const timespec before = cpu_time_;
  return clock_gettime(cpu_clock_, &cpu_time_) == 0 &&
         (cpu_time_.tv_nsec != before.tv_nsec || cpu_time_.tv_sec != before.tv_sec);
}

Status Observer::status() const {
  return {.position = position_,
          .idle_seconds = static_cast<float>(now_ - advanced_at_),
          .apart_seconds = static_cast<float>(now_ - met_others_at_),
          .was_frozen = has_just_woken()};
}

bool Observer::has_just_woken() const { return woke_at_ && now_ - *woke_at_ < 3; }

}  // namespace lockstep
