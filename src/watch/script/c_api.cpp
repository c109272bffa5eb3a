#include "watch/script/c_api.h"

#include <unistd.h>

#include <cstdlib>
#include <map>

#include "core/clock.hpp"
#include "core/error.hpp"
#include "watch/launcher.hpp"
#include "watch/watchdog.hpp"

namespace lockstep {
namespace {

constexpr double kSecondsToGoStale = 1;
constexpr auto kCulpritsHeadStart = std::chrono::milliseconds(300);

class WatchedScript final : public Watched {
 public:
  void update(ScriptState state, bool advanced) {
    const std::lock_guard lock(mutex_);
    state_ = std::move(state);
    updated_at_ = now_seconds();
    if (advanced) ++advances_;
  }

  void advance() { ++advances_; }
  std::uint64_t advances() const override { return advances_; }

  std::optional<ScriptState> script() const override {
    const std::lock_guard lock(mutex_);
    ScriptState state = state_;
    state.is_stale = is_stale();
    return state;
  }

  Position position() const override {
    const std::lock_guard lock(mutex_);
    Position position{.steps_done = static_cast<std::uint64_t>(std::max<std::int64_t>(state_.step, 0)),
                      .starting = state_.starting,
                      .in_script = true,
                      .training = state_.step >= 0,
                      .waiting = !state_.wait.call.empty() && !is_stale(),
                      .waits_ended = state_.meetings};
    position.phase.assign(state_.phase);
    position.calls[0].label.assign(state_.wait.call);
    return position;
  }

 private:
  bool is_stale() const { return !state_.ended && now_seconds() - updated_at_ > kSecondsToGoStale; }

  mutable std::mutex mutex_;
  ScriptState state_;
  double updated_at_ = now_seconds();
  std::atomic<std::uint64_t> advances_ = 0;
};

class ScriptWatcher {
 public:
  explicit ScriptWatcher(const WatchdogOptions& options) : ranks_(options.ranks), watchdog_(options, script_) {
    // A launcher blames the first rank to exit.
    watchdog_.before_exit([this] {
      if (exit_code_ != 0) _exit(exit_code_);
      if (!has_left_) std::this_thread::sleep_for(kCulpritsHeadStart);
    });
  }

  const char* contact() const { return contact_.c_str(); }

  void update(ScriptState state, bool advanced) {
    const bool has_just_joined = script_.position().starting && !state.starting;
    script_.update(std::move(state), advanced);
    // All ranks listen by now, and only one that has been heard can be missed.
    if (has_just_joined) watchdog_.greet();
  }

  void introduce(int rank, const Contact& contact) {
    if (rank < 0 || rank >= ranks_) return;  // From before a restart on fewer ranks.
    const std::lock_guard lock(mutex_);
    contacts_[rank] = contact;
    watchdog_.introduce(rank, contact);
    if (std::ssize(contacts_) < ranks_) return;
    std::vector<Contact> all;
    for (const auto& entry : contacts_) all.push_back(entry.second);
    watchdog_.introduce(all);
  }

  void fail(OwnError error) {
    has_left_ = error.fate == Fate::failed;
    watchdog_.fail(std::move(error));
  }

  // A forked child has a copy of all this, but not its thread.
  void end(int code) {
    if (getpid() != watchdog_.own_contact().pid) return;
    exit_code_ = code & 0xff;
    has_left_ = true;
    script_.advance();
    watchdog_.end_script(exit_code_);
    Traps::stand_down();
  }

 private:
  int ranks_;
  WatchedScript script_;
  std::atomic<int> exit_code_ = 0;
  std::atomic<bool> has_left_ = false;
  std::mutex mutex_;
  std::map<int, Contact> contacts_;
  Watchdog watchdog_;
  std::string contact_ = to_text(watchdog_.own_contact());
};

// Never destroyed, since other threads may use it while the process exits.
std::atomic<ScriptWatcher*> the_watcher = nullptr;

ScriptWatcher& watcher() {
  if (the_watcher == nullptr) throw_error(FailureKind::internal, "the watchdog has not been started");
  return *the_watcher;
}

Contact read_contact(const char* text) {
  if (const std::optional<Contact> contact = parse_contact(text)) return *contact;
  throw_error(FailureKind::mismatch, "a rank runs another version of lockstep");
}

template <class Call>
const char* error_of(Call call) noexcept {
  thread_local std::string message;
  try {
    call();
    return nullptr;
  } catch (const std::exception& error) {
    return (message = error.what()).c_str();
  }
}

}  // namespace
}  // namespace lockstep

using namespace lockstep;

const char* lockstep_watch_parse_seconds(const char* text, const char* what, double* seconds) {
  return error_of([&] { *seconds = parse_seconds(text, what); });
}

const char* lockstep_watch_start(int rank, int ranks, int one_host, double timeout_seconds, int json,
                                 const char* reserved, const char** contact) {
  return error_of([&] {
    if (the_watcher != nullptr) throw_error(FailureKind::internal, "the watchdog has been started already");
    if (rank < 0 || rank >= ranks) refuse("there is no rank {} among {}", rank, ranks);
    const Timeouts timeouts{timeout_seconds, timeout_seconds, seconds_after_sigterm(find_launch())};
    WatchdogOptions options{rank, ranks, one_host != 0, timeouts, json != 0};
    if (*reserved != 0) options.reserved = read_contact(reserved);
    the_watcher = new ScriptWatcher(options);
    *contact = watcher().contact();
    require_call(on_exit([](int code, void*) { lockstep_watch_end(code); }, nullptr) == 0, "watch for the exit");
  });
}

const char* lockstep_watch_introduce(int rank, const char* contact) {
  return error_of([&] { watcher().introduce(rank, read_contact(contact)); });
}

const char* lockstep_watch_update(const char* state, int advanced) {
  return error_of([&] { watcher().update(parse_script_state(state), advanced != 0); });
}

const char* lockstep_watch_fail(const char* message, const char* traceback, int is_echo) {
  return error_of([&] {
    watcher().fail({is_echo != 0 ? Fate::echoed : Fate::failed, FailureKind::internal, message, false, traceback});
  });
}

const char* lockstep_watch_end(int exit_code) {
  return error_of([&] { watcher().end(exit_code); });
}
