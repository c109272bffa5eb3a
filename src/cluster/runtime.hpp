#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string_view>

#include "cluster/activity.hpp"
#include "cluster/backoff.hpp"
#include "cluster/layout.hpp"
#include "cluster/mpi.hpp"
#include "core/request.hpp"
#include "lockstep/job.hpp"
#include "watch/launcher.hpp"
#include "watch/watchdog.hpp"

namespace lockstep {

/// The side of a `Job` that the library sees: its communicators, and the waits that it watches.
///
/// It starts in steps: the watchdog when it is made, then `rendezvous`, then `start_mpi`. Pass what they throw to
/// `fail`.
class Runtime {
 public:
  explicit Runtime(const JobOptions& options);

  /// Waits until all ranks have started, and connects their watchdogs. Without PMIx that is left to `start_mpi`.
  void rendezvous();
  void start_mpi();

  /// In place of those two, if MPI is the caller's.
  void adopt(MPI_Comm communicator);

  const JobOptions& options() const { return options_; }
  int rank() const { return rank_; }
  int size() const { return size_; }
  const Layout& layout() const { return layout_; }
  const Host& host() const { return layout_.host_of(rank_); }
  int place_on_host() const { return place_on_host_; }

  /// All ranks, and those of this host. A transport works on a duplicate.
  MPI_Comm world() const { return world_.get(); }
  MPI_Comm host_world() const { return host_world_.get(); }

  Activity& activity() { return activity_; }
  Watchdog& watchdog() { return *watchdog_; }

  /// When the job was first launched, by `now_seconds`.
  double launch_seconds() const { return launch_seconds_; }

  bool stop_is_requested() const { return Watchdog::got_stop_request(activity_.stops_on_sigterm()); }

  /// Waits for other ranks to do their part of a collective that `Activity::begin_collective` has announced.
  template <class Condition>
  void wait_until(Condition holds) {
    if (!holds()) {
      const WaitScope waiting(activity_);
      for (Backoff backoff; !holds(); backoff.pause()) {
        if (check_) check_();
      }
    }
    if (check_) check_();
  }
  /// The time in which this rank's own GPU works does not count as waiting for others.
  void wait(Request request);

  /// `check` runs during and after each of those waits, for a transport whose faults show only when it is asked.
  void check_in_waits(std::function<void()> check) { check_ = std::move(check); }

  /// Only one thread may be inside MPI. So an `owner` that calls it in the background says how to finish that work,
  /// which comes before each collective below. An empty function takes that back.
  void finish_before_collectives(const void* owner, std::function<void()> finish);
  void finish_background_work();

  /// Runs a collective that blocks inside MPI, as it is: the caller knows that the ranks are in step.
  template <class Call>
  void blocking(std::string_view label, std::uint64_t bytes, Call call) {
    finish_background_work();
    activity_.begin_collective(label, bytes);
    const TracedSpan span(activity_.trace(), Track::communication, label);
    const WaitScope waiting(activity_);
    call();
  }

  /// Like `blocking`, but first makes sure that all ranks are in this same collective.
  template <class Call>
  void checked(std::string_view label, std::uint64_t bytes, Call call) {
    checked(label, bytes, {}, call);
  }
  template <class Call>
  void checked(std::string_view label, std::uint64_t bytes, Signature signature, Call call) {
    finish_background_work();
    const std::uint64_t history = activity_.begin_collective(label, bytes, signature);
    const TracedSpan span(activity_.trace(), Track::communication, label);
    const WaitScope waiting(activity_);
    require_same_history(history);
    call();
  }

  /// Each rank's `text`, through the launcher and not through MPI. Only after `rendezvous`, and if it `has_roll_call`.
  std::vector<std::string> all_gather_by_launcher(const std::string& topic, const std::string& text);
  bool has_roll_call() const { return roll_call_ != nullptr; }

  /// The rank that has kept the others waiting, if any. All ranks make the first call together, and it prints a line
  /// that names that rank and ends in `advice`. Later calls return the same answer.
  const std::optional<Straggler>& straggler(std::string_view advice = "");

  [[noreturn]] void fail(const std::exception_ptr& error);
  void finish();

  /// In place of `start_mpi` and `finish`, if this process is to run another program, which may take any time and use
  /// MPI itself.
  void hand_over();

  /// Has `finish` call `speak` once MPI has ended, while all ranks are still there.
  void before_farewell(std::function<void()> speak) { before_farewell_ = std::move(speak); }

  bool finished() const { return finished_; }

 private:
  void watch_as(int rank, int size);
  std::vector<Contact> introduce(const std::vector<std::string>& texts);
  void require_distinct_names(const std::vector<Contact>& contacts) const;
  bool is_on_one_host() const;
  void require_the_launchers_size();
  void connect(MPI_Comm communicator);
  void discover_layout();
  void require_same_history(std::uint64_t history);

  JobOptions options_;
  double launch_seconds_ = now_seconds() - seconds_in_earlier_attempts();
  std::optional<Launch> launch_;
  int rank_ = 0;
  int size_ = 0;
  Activity activity_;
  std::unique_ptr<Watchdog> watchdog_;
  std::unique_ptr<RollCall> roll_call_;
  Communicator world_;
  Communicator host_world_;
  Communicator checks_;
  Layout layout_;
  int place_on_host_ = 0;
  std::map<const void*, std::function<void()>> background_work_;
  std::function<void()> check_;
  double start_seconds_ = 0;  ///< Of the run, after the start-up.
  double waited_at_start_seconds_ = 0;
  std::optional<std::optional<Straggler>> straggler_;
  std::function<void()> before_farewell_;
  bool owns_mpi_ = false;
  bool finished_ = false;
};

/// While it lives, SIGTERM asks the job to save and stop, and does not end it.
class StopOnSigterm {
 public:
  explicit StopOnSigterm(Job& job);
  StopOnSigterm(const StopOnSigterm&) = delete;
  StopOnSigterm& operator=(const StopOnSigterm&) = delete;
  ~StopOnSigterm();

 private:
  Activity& activity_;
  bool stopped_before_;
};

}  // namespace lockstep
