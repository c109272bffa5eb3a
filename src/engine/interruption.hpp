#pragma once

#include <exception>

#include "cluster/runtime.hpp"
#include "core/cancellation.hpp"
#include "lockstep/error.hpp"

namespace lockstep {

/// Lets a rank abandon a step or an evaluation, for a stop that will not wait or for an error of its own, and still
/// take part in the collectives that follow. So all ranks can save before the job ends.
class Interruption {
 public:
  /// Unless it `defers_errors`, they are thrown at once.
  Interruption(Runtime& runtime, bool defers_errors)
      : cancellation_{runtime.watchdog().stop_is_overdue()}, defers_errors_(defers_errors) {}

  const Cancellation& cancellation() const { return cancellation_; }
  void set_time_limit(double seconds) { cancellation_.deadline_seconds = seconds + kSecondsToFinishAStep; }

  /// Runs `work`, and keeps its error for `rethrow`. Returns whether it ran to its end.
  template <class Work>
  bool defer_errors(const Work& work) {
    try {
      work();
      return true;
    } catch (const Cancelled&) {
      return false;
    } catch (const Error& error) {
      // The other kinds come from the transport or the device, without which nothing can be saved.
      keep(error.kind() == FailureKind::input || error.kind() == FailureKind::storage ||
           error.kind() == FailureKind::non_finite);
    } catch (...) {
      keep(true);
    }
    return false;
  }

  /// Like `defer_errors`, for a step or an evaluation, which a rank with an error does not begin.
  template <class Work>
  bool attempt(const Work& work) {
    return !has_error() && defer_errors(work);
  }

  bool has_error() const { return static_cast<bool>(error_); }
  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  void keep(bool can_wait) {
    if (!can_wait || !defers_errors_) throw;
    if (!error_) error_ = std::current_exception();
  }

  Cancellation cancellation_;
  bool defers_errors_;
  std::exception_ptr error_;
};

}  // namespace lockstep
