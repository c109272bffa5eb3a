#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <thread>

#include "watch/mesh.hpp"
#include "watch/observer.hpp"
#include "watch/result_line.hpp"
#include "watch/roll_call.hpp"
#include "watch/traps.hpp"
#include "watch/watch.hpp"

namespace lockstep {

/// The topic under which ranks offer their contacts in a roll call.
inline constexpr const char* kContactTopic = "contact";

/// Why this rank cannot continue.
struct OwnError {
  Fate fate = Fate::failed;
  FailureKind kind = FailureKind::internal;
  std::string message;
  bool blamed = false;
  std::string stack;
};

/// After a request to stop, the step or evaluation under way has this long before it is abandoned.
inline constexpr double kSecondsToFinishAStep = 2;

struct WatchdogOptions {
  int rank = 0;
  int ranks = 1;
  bool one_host = false;
  Timeouts timeouts;
  bool json = false;
};

/// Runs a `Watch` on a thread of its own, in the real world. It never calls MPI, and it ends the process of a job
/// that cannot continue. Its members are for the job's thread.
class Watchdog final : private WatchEnvironment {
 public:
  Watchdog(const WatchdogOptions& options, const Watched& watched);
  ~Watchdog() override;

  const Contact& own_contact() const { return mesh_.own_contact(); }

  /// Lets it ask the launcher who has joined. Null takes that back.
  void use_roll_call(RollCall* roll_call);

  void introduce(std::span<const Contact> contacts);

  /// Sends a heartbeat before it returns.
  void greet();

  /// `keep` gets the result of a failed job, on the one rank that reports it. It has a few seconds.
  void on_report(std::function<void(const Result&)> keep);

  /// `release` runs on the watchdog's thread as it ends the process, which it does soon even if `release` hangs.
  void before_exit(std::function<void()> release);

  /// What the result holds beyond the usual, should the job fail. Any rank may be the one that reports, so all call it.
  void set_extra_fields(std::vector<ExtraField> fields);

  /// Whether a signal has asked this rank to save and stop.
  static bool got_stop_request(bool stops_on_sigterm) {
    return Traps::was_asked_to_stop() || (Traps::got_sigterm() && stops_on_sigterm);
  }

  /// Turns true `kSecondsToFinishAStep` after any rank got such a signal.
  const std::atomic<bool>& stop_is_overdue() const { return stop_is_overdue_; }

  [[noreturn]] void fail(OwnError error);

  /// Returns when all ranks have called it.
  void say_farewell();

 private:
  void run(const std::stop_token& stop);
  void serve();
  void wake();

  Status status() override;
  void add_details(Reply& reply, double timeout_seconds) override;
  RankState look_up(int rank) override;
  void send(int rank, const Message& message) override;
  std::span<const int> first_ranks() override { return first_ranks_; }
  void warn(RankStates states, const Verdict& verdict, double limit_seconds) override;
  void report(RankStates states, const Verdict& verdict) override;
  void exit(int code) override;

  const Watched& watched_;
  bool json_;
  FileDescriptor wake_event_;
  Mesh mesh_;
  Traps traps_;

  std::mutex mutex_;  ///< Guards the members below.
  Observer observer_;
  Watch watch_;
  Pulse pulse_;
  RollCall* roll_call_ = nullptr;
  std::vector<int> first_ranks_;
  std::function<void(const Result&)> keep_;
  std::function<void()> release_;
  std::vector<ExtraField> extra_fields_;
  std::optional<OwnError> error_;
  std::optional<Reply> stall_;  ///< Once fatal it stands, since taking the stack may seem to be progress.

  std::atomic<bool> stop_is_overdue_ = false;
  std::atomic<bool> farewell_is_over_ = false;
  std::jthread thread_;
};

}  // namespace lockstep
