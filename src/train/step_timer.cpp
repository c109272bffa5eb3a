#include "train/step_timer.hpp"

#include <utility>

#include "core/clock.hpp"

namespace lockstep {
namespace {

constexpr auto kPhaseNames = std::to_array<std::string_view>(
    {"gathering a batch", "the forward pass", "the backward pass", "reducing the gradients", "updating the weights"});

constexpr double kShortStepSeconds = 50e-6;
constexpr int kShortStepsSkipped = 36;  // One less than a prime, so that the sample does not follow the epochs.

}  // namespace

void StepTimer::begin_step() {
  timing_ = steps_to_skip_-- == 0;
  if (!timing_) return;
  phase_ = StepPhase::batch;
  step_start_seconds_ = booked_until_seconds_ = now_seconds();
  waited_before_seconds_ = activity_.waited_seconds();
}

void StepTimer::enter(StepPhase phase) {
  activity_.begin_phase(kPhaseNames[static_cast<std::size_t>(phase)], Renewal::by_cpu_time);
  if (timing_) book_time();
  phase_ = phase;
}

void StepTimer::end_step() {
  if (!std::exchange(timing_, false)) return;
  book_time();
  ++steps_timed_;
  steps_to_skip_ = booked_until_seconds_ - step_start_seconds_ < kShortStepSeconds ? kShortStepsSkipped : 0;
}

void StepTimer::book_time() {
  const double now = now_seconds();
  const double waited_so_far = activity_.waited_seconds();
  const double waited = waited_so_far - std::exchange(waited_before_seconds_, waited_so_far);
  work_seconds_[static_cast<std::size_t>(phase_)] += now - std::exchange(booked_until_seconds_, now) - waited;
  wait_seconds_ += waited;
}

std::optional<PhaseTimes> StepTimer::mean_times() const {
  if (steps_timed_ == 0) return {};
  const auto mean_ms = [&](double seconds) { return 1000 * seconds / static_cast<double>(steps_timed_); };
  const auto [batch, forward, backward, reduce, update] = work_seconds_;
  return PhaseTimes{mean_ms(batch),  mean_ms(forward), mean_ms(backward),
                    mean_ms(reduce), mean_ms(update),  mean_ms(wait_seconds_)};
}

}  // namespace lockstep
