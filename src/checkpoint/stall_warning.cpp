#include "checkpoint/stall_warning.hpp"

#include <fmt/format.h>

#include "cluster/runtime.hpp"
#include "core/console.hpp"
#include "core/text.hpp"

namespace lockstep {
namespace {

constexpr int kTicksInTimeout = 10;

// A job that may wait for ever is still told.
double stall_seconds(const JobOptions& options) {
  return options.timeout_seconds > 0 ? options.timeout_seconds : JobOptions().timeout_seconds;
}

}  // namespace

StallWarning::StallWarning(Job& job, std::string what)
    : job_(job),
      what_(std::move(what)),
      timeout_seconds_(stall_seconds(job.runtime().options())),
      ticker_(timeout_seconds_ / kTicksInTimeout, [this] { look(); }) {}

void StallWarning::progress() {
  idle_ticks_ = 0;
  job_.progress();
}

void StallWarning::look() {
  if (++idle_ticks_ != kTicksInTimeout) return;
  say(fmt::format("warning: rank {} on {} has been writing {} for {} without advancing; check that disk", job_.rank(),
                  job_.runtime().host().name, what_, format_seconds(timeout_seconds_)));
}

}  // namespace lockstep
