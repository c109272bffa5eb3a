#pragma once

#include <algorithm>
#include <utility>

#include "watch/verdict.hpp"

namespace lockstep {

/// When to warn of a delay: once if the timeout will end it, and ever less often if it may last.
class Warnings {
 public:
  bool is_due(const Verdict& verdict, double patience_seconds, double timeout_seconds) {
    if (!verdict.limit_seconds) return verdict.seconds >= patience_seconds && !std::exchange(warned_once_, true);
    // A rank that is slow again, as at each evaluation, is no news until it is slower.
    const bool is_new = !stands_ && verdict.culprits != culprits_;
    if (verdict.seconds < std::max(timeout_seconds, is_new ? 0 : 2 * warned_at_seconds_)) return false;
    stands_ = true;
    culprits_ = verdict.culprits;
    warned_at_seconds_ = verdict.seconds;
    return true;
  }

  /// The culprits of a warning that `verdict` shows to be over.
  std::optional<std::vector<int>> withdraw(const std::optional<Verdict>& verdict) {
    if (!verdict || verdict->limit_seconds) warned_once_ = false;
    const bool is_over = !verdict || verdict->cause == Cause::all_ended ||
                         (verdict->limit_seconds && verdict->seconds < warned_at_seconds_ / 2);
    return is_over && std::exchange(stands_, false) ? std::optional(culprits_) : std::nullopt;
  }

 private:
  bool warned_once_ = false;
  bool stands_ = false;
  std::vector<int> culprits_;
  double warned_at_seconds_ = 0;
};

}  // namespace lockstep
