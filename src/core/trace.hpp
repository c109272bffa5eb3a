#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "core/clock.hpp"

namespace lockstep {

enum class Track : std::uint8_t { compute, communication, waiting };

/// One rank's spans of time, on the clock of `now_seconds`. Any thread may add to it.
class Trace {
 public:
  /// Time counts from now. Spans past the first `max_spans` are dropped.
  explicit Trace(std::size_t max_spans);

  void add(Track track, std::string_view name, double start_seconds, double end_seconds);
  bool is_full() const;

  /// Events in Chrome's trace format, with commas between them.
  std::string to_events(int rank, std::string_view host) const;

 private:
  struct Span {
    Track track;
    const std::string* quoted_name;
    double start_seconds;
    double end_seconds;
  };

  double origin_seconds_ = now_seconds();
  std::size_t max_spans_;
  mutable std::mutex mutex_;
  std::map<std::string, std::string, std::less<>> quoted_names_;
  std::vector<Span> spans_;
};

/// Adds its own lifetime to a trace, if there is one.
class TracedSpan {
 public:
  TracedSpan(Trace* trace, Track track, std::string_view name)
      : trace_(trace), track_(track), name_(name), start_seconds_(trace != nullptr ? now_seconds() : 0) {}
  TracedSpan(const TracedSpan&) = delete;
  TracedSpan& operator=(const TracedSpan&) = delete;
  ~TracedSpan() {
    if (trace_ != nullptr) trace_->add(track_, name_, start_seconds_, now_seconds());
  }

 private:
  Trace* trace_;
  Track track_;
  std::string_view name_;
  double start_seconds_;
};

}  // namespace lockstep
