#pragma once

#include <utility>

#include "watch/script/script_verdict.hpp"

namespace lockstep {

/// When to report a verdict that is due: once if it is certain, and otherwise each time that it has lasted twice as
/// long.
class Reminders {
 public:
  bool is_due(const ScriptVerdict& verdict) {
    const bool is_new = verdict.cause != last_.cause || verdict.culprits != last_.culprits;
    // A rank that is slow again, as at each evaluation, is no news until it is slower.
    const bool is_news =
        verdict.is_certain() ? !(stands_ && last_.is_certain()) : is_new || verdict.seconds >= 2 * last_.seconds;
    if (!is_news) return false;
    stands_ = true;
    last_ = verdict;
    return true;
  }

  /// The culprits of a report that `verdict` shows to be over.
  std::optional<std::vector<int>> withdraw(const std::optional<ScriptVerdict>& verdict) {
    const bool is_over = !verdict || (!verdict->is_due() && verdict->seconds < last_.seconds / 2);
    return is_over && last_.due_after > 0 && std::exchange(stands_, false) ? std::optional(last_.culprits)
                                                                           : std::nullopt;
  }

  bool stands() const { return stands_; }

 private:
  bool stands_ = false;
  ScriptVerdict last_;
};

}  // namespace lockstep
