#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace lockstep {

/// How long an attempt has taken for the steps of one run, up to `step`.
struct StepTime {
  std::string folder;
  std::uint64_t step = 0;
  std::optional<double> seconds;  ///< Nothing for the step from which it resumes.
};

/// Adds up the time of the steps that a job has kept, over its attempts.
class KeptTime {
 public:
  /// An attempt resumes from `step`, so the steps after that were lost.
  void resume_from(std::uint64_t step) {
    seconds_until_.erase(seconds_until_.upper_bound(step), seconds_until_.end());
    inherited_seconds_ = seconds();
  }

  /// That attempt's steps up to `step` took so many `seconds`.
  void add(std::uint64_t step, double seconds) {
    constexpr std::size_t kMaxCheckpoints = 1000;  // No restart goes back further.
    seconds_until_[step] = inherited_seconds_ + seconds;
    if (seconds_until_.size() > kMaxCheckpoints) seconds_until_.erase(seconds_until_.begin());
  }

  double seconds() const { return seconds_until_.empty() ? 0 : seconds_until_.rbegin()->second; }

 private:
  std::map<std::uint64_t, double> seconds_until_;  ///< For each checkpoint.
  double inherited_seconds_ = 0;
};

}  // namespace lockstep
