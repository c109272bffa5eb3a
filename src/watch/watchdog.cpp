#include "watch/watchdog.hpp"

#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <cmath>

#include "core/console.hpp"
#include "core/error.hpp"
#include "watch/launcher.hpp"
#include "watch/report.hpp"

namespace lockstep {
namespace {

constexpr int kMaxMessagesBetweenTicks = 256;
constexpr auto kTimeForLastWords = std::chrono::seconds(5);
constexpr auto kTimeToRelease = std::chrono::seconds(2);

FileDescriptor open_event() {
  FileDescriptor event(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
  require_call(static_cast<bool>(event), "start the watchdog");
  return event;
}

// A warning is not worth blocking for.
void say_if_possible(std::string_view message) {
  pollfd output{STDERR_FILENO, POLLOUT};
  if (poll(&output, 1, 0) > 0) say(message);
}

// Last words may block, on a full pipe or a dead disk.
void exit_soon(int code, std::chrono::seconds delay = kTimeForLastWords) {
  std::thread([code, delay] {
    std::this_thread::sleep_for(delay);
    _exit(code);
  }).detach();
}

}  // namespace

Watchdog::Watchdog(const WatchdogOptions& options, const Watched& watched)
    : watched_(watched),
      json_(options.json),
      wake_event_(open_event()),
      mesh_(options.ranks, options.one_host),
      traps_(wake_event_.get(), /*has_peers=*/options.ranks > 1),
      observer_(watched, options.timeouts.running_seconds),
      watch_(options.rank, options.ranks, options.timeouts, *this),
      pulse_(options.rank) {
  mesh_.introduce(options.rank, own_contact());
  thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

Watchdog::~Watchdog() {
  thread_.request_stop();
  wake();
}

void Watchdog::use_roll_call(RollCall* roll_call) {
  const std::lock_guard lock(mutex_);
  roll_call_ = roll_call;
}

void Watchdog::introduce(std::span<const Contact> contacts) {
  for (int rank = 0; const Contact& contact : contacts) mesh_.introduce(rank++, contact);
  std::unique_lock lock(mutex_);
  first_ranks_ = first_ranks_of_hosts(contacts);
  lock.unlock();
  greet();  // So that a rank is sure to have been heard by the time that MPI is up.
}

void Watchdog::greet() {
  const std::lock_guard lock(mutex_);
  watch_.greet();
  watch_.tick(observer_.look());
}

void Watchdog::on_report(std::function<void(const Result&)> keep) {
  const std::lock_guard lock(mutex_);
  keep_ = std::move(keep);
}

void Watchdog::before_exit(std::function<void()> release) {
  const std::lock_guard lock(mutex_);
  release_ = std::move(release);
}

void Watchdog::set_extra_fields(std::vector<ExtraField> fields) {
  const std::lock_guard lock(mutex_);
  extra_fields_ = std::move(fields);
}

void Watchdog::fail(OwnError error) {
  {
    const std::lock_guard lock(mutex_);
    if (!error_) error_ = std::move(error);
  }
  wake();
  for (;;) pause();
}

void Watchdog::say_farewell() {
  {
    const std::lock_guard lock(mutex_);
    watch_.begin_farewell();
  }
  wake();
  farewell_is_over_.wait(false);
}

void Watchdog::wake() {
  static_cast<void>(eventfd_write(wake_event_.get(), 1));  // The next tick would notice anyway.
}

// Nothing on this thread may call getenv: the job's thread calls setenv, in MPI_Init for one.
void Watchdog::run(const std::stop_token& stop) {
  static_cast<void>(pthread_setname_np(pthread_self(), "watchdog"));  // For debuggers. It fails only on a long name.
  try {
    while (!stop.stop_requested()) serve();
  } catch (const std::exception& error) {
    exit_soon(exit_code_of(FailureKind::internal));
    say(fmt::format("error: the watchdog failed: {}", error.what()));
    _exit(exit_code_of(FailureKind::internal));
  }
}

void Watchdog::serve() {
  std::unique_lock lock(mutex_);
  const double now = observer_.look();
  for (int count = 0; count < kMaxMessagesBetweenTicks; ++count) {
    std::optional<Message> message = mesh_.receive();
    if (!message) break;
    watch_.receive(std::move(*message), now);
  }
  // mpirun wakes a frozen rank to end it. The job has been judged without it, and the others are gone.
  if (traps_.fate() == Fate::terminated && observer_.has_just_woken()) exit(exit_code_of(FailureKind::silent));
  if (got_stop_request(watched_.position().stops_on_sigterm)) watch_.request_stop(now);
  stop_is_overdue_ = now - watch_.stop_requested_at().value_or(now) >= kSecondsToFinishAStep;
  watch_.tick(now);
  pulse_.tick(now, watch_.timeout_seconds(), own_contact().place.host);
  if (watch_.farewell_is_over() && !farewell_is_over_.exchange(true)) farewell_is_over_.notify_all();
  const auto milliseconds = static_cast<int>(std::ceil(1000 * watch_.seconds_to_next_tick()));
  lock.unlock();

  std::vector<pollfd> sources{{wake_event_.get(), POLLIN}};
  mesh_.add_sources(sources);
  eventfd_t wakeups = 0;
  if (poll(sources.data(), sources.size(), milliseconds) > 0) static_cast<void>(eventfd_read(sources[0].fd, &wakeups));
}

Status Watchdog::status() {
  Status own = stall_ ? stall_->status : observer_.status();
  if (stall_) return own;
  own.fate = traps_.fate();
  if (!error_) return own;
  std::tie(own.fate, own.kind, own.blamed) = std::tuple(error_->fate, error_->kind, error_->blamed);
  return own;
}

void Watchdog::add_details(Reply& reply, double timeout_seconds) {
  reply.status.frozen_launcher.assign(find_frozen_launcher());
  reply.status.is_told_to_end = reply.status.fate == Fate::terminated && Traps::sigterm_is_from_outside();
  const Status& own = reply.status;
  const bool is_stalled = own.fate == Fate::running && !own.position.waiting && own.idle_seconds >= timeout_seconds;
  if (!stall_ && is_stalled) {
    stall_ = {own, "", traps_.stack_of_job_thread()};
  }
  if (stall_) {
    reply.stack = stall_->stack;
  } else if (error_ && error_->fate == own.fate) {
    std::tie(reply.message, reply.stack) = std::pair(error_->message, error_->stack);
  } else {
    traps_.describe_end(reply);
  }
}

RankState Watchdog::look_up(int rank) {
  if (const std::optional<Contact> contact = mesh_.contact_of(rank)) {
    return {Attendance::joined, contact->place.host, contact->pid};
  }
  return roll_call_ != nullptr ? RankState{Attendance::missing, roll_call_->hosts()[rank]} : RankState{};
}

void Watchdog::send(int rank, const Message& message) {
  if (mesh_.send(rank, message) || roll_call_ == nullptr) return;
  roll_call_->ask(rank, kContactTopic, [this, rank](const std::string& text) {
    if (const std::optional<Contact> contact = parse_contact(text)) mesh_.introduce(rank, *contact);
  });
}

void Watchdog::warn(RankStates states, const Verdict& verdict, double limit_seconds) {
  say_if_possible(write_warning(states, verdict, limit_seconds));
  publish_suspects(verdict.culprits);
}

void Watchdog::report(RankStates states, const Verdict& verdict) {
  exit_soon(exit_code_of(verdict.kind));
  say(write_report(states, verdict));
  Result result = result_of(states, verdict);
  result.extra_fields = extra_fields_;
  if (verdict.cause == Cause::terminated) publish_termination();
  publish_result(result, json_);
  try {
    if (keep_) keep_(result);
  } catch (const Error& error) {
    if (verdict.kind != FailureKind::storage) say(error.what());
  }
}

// Destructors and exit handlers could wait for other ranks.
void Watchdog::exit(int code) {
  if (release_) {
    exit_soon(code, kTimeToRelease);
    release_();
  }
  _exit(code);
}

}  // namespace lockstep
