#pragma once

#include <cstdint>
#include <string_view>
#include <thread>

#include "cluster/activity.hpp"
#include "cluster/layout.hpp"
#include "cluster/mpi.hpp"
#include "core/request.hpp"
#include "lockstep/job.hpp"

namespace lockstep {

/// The side of a `Job` that the library sees: its communicators, and the waits that it watches.
class Runtime {
 public:
  explicit Runtime(const JobOptions& options);

  int rank() const { return rank_; }
  int size() const { return size_; }
  const Layout& layout() const { return layout_; }
  const Host& host() const { return layout_.host_of(rank_); }

  /// All ranks, and those of this host. A transport works on a duplicate.
  MPI_Comm world() const { return world_.get(); }
  MPI_Comm host_world() const { return host_world_.get(); }

  Activity& activity() { return activity_; }

  /// Waits for other ranks to do their part of a collective that `Activity::begin_collective` has announced.
  void wait(Request request);

  /// Runs a collective that blocks inside MPI, as it is: the caller knows that the ranks are in step.
  template <class Call>
  void blocking(std::string_view label, std::uint64_t bytes, Call call) {
    activity_.begin_collective(label, bytes);
    const WaitScope waiting(activity_);
    call();
  }

  /// Like `blocking`, but first makes sure that all ranks are in this same collective.
  template <class Call>
  void checked(std::string_view label, std::uint64_t bytes, Call call) {
    const std::uint64_t history = activity_.begin_collective(label, bytes);
    const WaitScope waiting(activity_);
    require_same_history(history);
    call();
  }

  [[noreturn]] void fail(const Failure& failure);
  void finish();
  bool finished() const { return finished_; }

 private:
  void start_mpi();
  void discover_layout();
  void require_same_history(std::uint64_t history);
  void watch_deadline(const std::stop_token& stop);
  void share_failure(const Failure* own, std::uint64_t history);
  [[noreturn]] void report_and_exit(const Failure& failure);

  JobOptions options_;
  Activity activity_;
  int rank_ = 0;
  int size_ = 1;
  Communicator world_;
  Communicator host_world_;
  Communicator checks_;
  Layout layout_;
  bool finished_ = false;
  std::jthread deadline_;
};

}  // namespace lockstep
