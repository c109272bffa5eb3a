#include "cluster/activity.hpp"

#include "core/clock.hpp"
#include "core/hash.hpp"

namespace lockstep {

void Activity::end_start_up() {
  const std::lock_guard lock(mutex_);
  position_.starting = false;
}

void Activity::begin_phase(std::string_view name, Renewal renewal) {
  const std::lock_guard lock(mutex_);
  position_.phase.assign(name);
  position_.renewal = renewal;
  advance();
}

void Activity::begin_step(std::uint64_t steps_done, std::uint64_t samples_done) {
  const std::lock_guard lock(mutex_);
  position_.steps_done = steps_done;
  position_.samples_done = samples_done;
  position_.training = true;
}

std::uint64_t Activity::begin_collective(std::string_view label, std::uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  const std::uint64_t history = hash_text(label, position_.last_call().history + bytes);
  CollectiveCall& call = position_.calls[++position_.collectives % position_.calls.size()];
  call.label.assign(label);
  call.bytes = bytes;
  call.history = history;
  return history;
}

void Activity::begin_wait() {
  wait_start_seconds_ = now_seconds();
  const std::lock_guard lock(mutex_);
  position_.waiting = true;
  advance();
}

void Activity::end_wait() {
  waited_seconds_ = waited_seconds();
  const std::lock_guard lock(mutex_);
  position_.waiting = false;
  ++position_.waits_ended;
  advance();
}

double Activity::waited_seconds() const {
  return waited_seconds_ + (position_.waiting ? now_seconds() - wait_start_seconds_ : 0);
}

Position Activity::position() const {
  const std::lock_guard lock(mutex_);
  return position_;
}

}  // namespace lockstep
