#include "core/trace.hpp"

#include <fmt/format.h>

#include <array>
#include <cmath>

#include "core/json.hpp"

namespace lockstep {
namespace {

constexpr auto kTrackNames = std::to_array<std::string_view>({"compute", "communication", "waiting"});

std::string naming_event(std::string_view what, int rank, std::size_t track, std::string_view name) {
  return json_line({{"ph", "M"}, {"name", what}, {"pid", rank}, {"tid", track}, {"args", {{"name", name}}}});
}

}  // namespace

Trace::Trace(std::size_t max_spans) : max_spans_(max_spans) { spans_.reserve(max_spans); }

void Trace::add(Track track, std::string_view name, double start_seconds, double end_seconds) {
  const std::lock_guard lock(mutex_);
  if (spans_.size() == max_spans_) return;
  auto entry = quoted_names_.find(name);
  if (entry == quoted_names_.end()) entry = quoted_names_.emplace(name, json_line(name)).first;
  spans_.push_back({track, &entry->second, start_seconds, end_seconds});
}

bool Trace::is_full() const {
  const std::lock_guard lock(mutex_);
  return spans_.size() == max_spans_;
}

std::string Trace::to_events(int rank, std::string_view host) const {
  std::string text = naming_event("process_name", rank, 0, fmt::format("rank {} on {}", rank, host));
  for (std::size_t track = 0; track < kTrackNames.size(); ++track) {
    text.append(",\n").append(naming_event("thread_name", rank, track, kTrackNames[track]));
  }
  // Both ends are rounded alike, so that spans that touch do not overlap.
  const auto nanoseconds = [&](double seconds) { return std::round(1e9 * std::max(0.0, seconds - origin_seconds_)); };
  const std::lock_guard lock(mutex_);
  for (const Span& span : spans_) {
    const double start = nanoseconds(span.start_seconds);
    fmt::format_to(std::back_inserter(text),
                   ",\n"
                   R"({{"ph":"X","name":{},"pid":{},"tid":{},"ts":{:.3f},"dur":{:.3f}}})",
                   *span.quoted_name, rank, static_cast<int>(span.track), start / 1000,
                   (nanoseconds(span.end_seconds) - start) / 1000);
  }
  return text;
}

}  // namespace lockstep
