#include "cluster/activity.hpp"

#include <utility>

#include "core/clock.hpp"
#include "core/hash.hpp"
#include "core/read_scope.hpp"

namespace lockstep {

void Activity::end_start_up() {
  const std::lock_guard lock(mutex_);
  position_.starting = false;
}

void Activity::stop_on_sigterm(bool stops) {
  const std::lock_guard lock(mutex_);
  position_.stops_on_sigterm = stops;
}

void Activity::begin_phase(std::string_view name, Renewal renewal) {
  if (trace_) trace_work_until(now_seconds());
  const std::lock_guard lock(mutex_);
  position_.phase.assign(name);
  position_.renewal = renewal;
  advance();
}

void Activity::renew_by_cpu_time(bool renews) {
  const std::lock_guard lock(mutex_);
  renews_by_cpu_time_ = renews;
  advance();
}

void Activity::begin_step(std::uint64_t steps_done, std::uint64_t samples_done) {
  const std::lock_guard lock(mutex_);
  position_.steps_done = steps_done;
  position_.samples_done = samples_done;
  position_.training = true;
}

std::uint64_t Activity::begin_collective(std::string_view label, std::uint64_t bytes, Signature signature) {
  const std::lock_guard lock(mutex_);
  const std::array<std::uint64_t, 3> parts{bytes, static_cast<std::uint64_t>(signature.kind),
                                           static_cast<std::uint64_t>(signature.detail)};
  const std::uint64_t history =
      hash_text(label, hash_bytes(std::as_bytes(std::span(parts)), position_.last_call().history));
  CollectiveCall& call = position_.calls[++position_.collectives % position_.calls.size()];
  call.label.assign(label);
  call.bytes = bytes;
  call.history = history;
  return history;
}

void Activity::begin_wait() {
  wait_start_seconds_ = now_seconds();
  if (trace_) trace_work_until(wait_start_seconds_);
  const std::lock_guard lock(mutex_);
  position_.waiting = true;
  advance();
}

void Activity::end_wait() {
  work_start_seconds_ = now_seconds();
  waited_seconds_ += work_start_seconds_ - wait_start_seconds_;
  if (trace_) trace_->add(Track::waiting, position_.phase.view(), wait_start_seconds_, work_start_seconds_);
  const std::lock_guard lock(mutex_);
  position_.waiting = false;
  ++position_.waits_ended;
  advance();
}

double Activity::waited_seconds() const {
  return waited_seconds_ + (position_.waiting ? now_seconds() - wait_start_seconds_ : 0);
}

void Activity::start_trace(std::size_t max_spans) {
  trace_ = std::make_unique<Trace>(max_spans);
  work_start_seconds_ = now_seconds();
}

void Activity::trace_work_until(double seconds) {
  trace_->add(Track::compute, position_.phase.view(), std::exchange(work_start_seconds_, seconds), seconds);
}

Position Activity::position() const {
  const std::lock_guard lock(mutex_);
  Position position = position_;
  if (const std::string file = ReadScope::current_file(); !file.empty()) position.phase.assign("reading " + file);
  if (renews_by_cpu_time_) position.renewal = Renewal::by_cpu_time;
  for (const auto& watched : gauges_) {
    const std::shared_ptr<const DeviceGauge> gauge = watched.lock();
    const DeviceGauge::State state = gauge ? gauge->state() : DeviceGauge::State::idle;
    if (state != DeviceGauge::State::idle) position.waiting = state == DeviceGauge::State::parked;
    if (state == DeviceGauge::State::working) position.busy_gpu.assign(gauge->bus_id);
  }
  return position;
}

std::uint64_t Activity::advances() const {
  const std::lock_guard lock(mutex_);
  std::uint64_t count = advances_.load(std::memory_order_relaxed);
  for (const auto& watched : gauges_) {
    if (const std::shared_ptr<const DeviceGauge> gauge = watched.lock()) count += gauge->ticks();
  }
  return count;
}

void Activity::watch_device(const std::shared_ptr<const DeviceGauge>& gauge) {
  const std::lock_guard lock(mutex_);
  std::erase_if(gauges_, [](const auto& watched) { return watched.expired(); });
  gauges_.push_back(gauge);
}

// Only this thread changes the list, so it needs no lock to read it.
bool Activity::device_is_working() const {
  return std::ranges::any_of(gauges_, [](const auto& watched) {
    const std::shared_ptr<const DeviceGauge> gauge = watched.lock();
    return gauge && gauge->state() == DeviceGauge::State::working;
  });
}

}  // namespace lockstep
