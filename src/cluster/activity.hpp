#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

#include "core/device_gauge.hpp"
#include "core/trace.hpp"
#include "watch/observer.hpp"

namespace lockstep {

/// What must match in a collective, beside its label and size.
struct Signature {
  enum class Kind { other, barrier, broadcast, broadcast_text, gather_text, all_gather, all_gather_text, all_reduce };

  Kind kind = Kind::other;
  int detail = 0;  ///< The root, or a reduction's type and operation.
};

/// What this rank is doing. The job's thread writes it, and the watchdog's reads it.
class Activity final : public Watched {
 public:
  void end_start_up();

  /// While this is on, the job's thread sees to SIGTERM, by saving and stopping, and the watchdog lets it.
  void stop_on_sigterm(bool stops);
  bool stops_on_sigterm() const { return position_.stops_on_sigterm; }

  void begin_phase(std::string_view name, Renewal renewal);

  /// As `begin_phase` was given it. For the job's thread.
  struct Phase {
    decltype(Position::phase) name;
    Renewal renewal;
  };
  Phase phase() const { return {position_.phase, position_.renewal}; }

  /// While this is on, using the CPU is progress in any phase.
  void renew_by_cpu_time(bool renews);
  void begin_step(std::uint64_t steps_done, std::uint64_t samples_done);

  /// Any thread may call this.
  void advance() { advances_.fetch_add(1, std::memory_order_relaxed); }

  /// Returns a hash of all collectives so far, which is equal on ranks that are in step.
  std::uint64_t begin_collective(std::string_view label, std::uint64_t bytes, Signature signature = {});

  void begin_wait();
  void end_wait();

  /// In all waits so far, one that is under way included. For the job's thread.
  double waited_seconds() const;

  /// From now on phases and waits go into a trace. Call it before any other thread could ask for that.
  void start_trace(std::size_t max_spans);
  Trace* trace() const { return trace_.get(); }

  /// While the gauge lives, its ticks are progress, and its state says what the rank waits for. The job's thread may be
  /// steps ahead of its GPU, or blocked inside the driver.
  void watch_device(const std::shared_ptr<const DeviceGauge>& gauge);
  bool device_is_working() const;

  Position position() const override;
  std::uint64_t advances() const override;

 private:
  void trace_work_until(double seconds);

  mutable std::mutex mutex_;
  Position position_;
  bool renews_by_cpu_time_ = false;
  std::atomic<std::uint64_t> advances_ = 0;
  std::vector<std::weak_ptr<const DeviceGauge>> gauges_;
  double wait_start_seconds_ = 0;
  double waited_seconds_ = 0;
  std::unique_ptr<Trace> trace_;
  double work_start_seconds_ = 0;  ///< Of the span of work that is open in the trace.
};

/// Marks a time in which only the library's own code runs, which ends however long it computes.
class LibraryScope {
 public:
  explicit LibraryScope(Activity& activity) : activity_(activity) { activity_.renew_by_cpu_time(true); }
  LibraryScope(const LibraryScope&) = delete;
  LibraryScope& operator=(const LibraryScope&) = delete;
  ~LibraryScope() { activity_.renew_by_cpu_time(false); }

 private:
  Activity& activity_;
};

/// A phase within another, in which only calls of `advance` are progress.
class PhaseScope {
 public:
  PhaseScope(Activity& activity, std::string_view name) : activity_(activity), outer_(activity.phase()) {
    activity_.begin_phase(name, Renewal::by_progress);
  }
  PhaseScope(const PhaseScope&) = delete;
  PhaseScope& operator=(const PhaseScope&) = delete;
  /// A phase that throws is left in place for the report.
  ~PhaseScope() {
    if (std::uncaught_exceptions() == 0) activity_.begin_phase(outer_.name.view(), outer_.renewal);
  }

 private:
  Activity& activity_;
  Activity::Phase outer_;
};

/// Marks the time in which a rank waits for others.
class WaitScope {
 public:
  explicit WaitScope(Activity& activity) : activity_(activity) { activity_.begin_wait(); }
  WaitScope(const WaitScope&) = delete;
  WaitScope& operator=(const WaitScope&) = delete;
  /// A wait that throws has not seen the others, and is left open for the report.
  ~WaitScope() {
    if (std::uncaught_exceptions() == 0) activity_.end_wait();
  }

 private:
  Activity& activity_;
};

}  // namespace lockstep
