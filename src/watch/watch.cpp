#include "watch/watch.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "watch/script/script_verdict.hpp"

namespace lockstep {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();
constexpr double kSecondsToNote = 0.15;
constexpr double kSecondsToAnswer = 0.45;
constexpr double kSecondsBetweenConcerns = 0.25;
constexpr double kSecondsBetweenUrgentInquiries = 0.02;
constexpr double kSecondsForTheMajority = 1.5;  // Their pings begin a heartbeat late, and an inquiry takes time.
constexpr int kCopiesOfLastWords = 3;           // Of messages that the sender will not be there to repeat.

// Until the ranks have met, each heartbeat needs an address from the launcher. Most jobs meet before this.
constexpr double kSecondsToFirstHeartbeat = 0.5;

double heartbeat_seconds_for(Timeouts timeouts) {
  double seconds = 0.5;
  for (const double timeout : {timeouts.running_seconds, timeouts.starting_seconds}) {
    if (timeout > 0) seconds = std::clamp(timeout / 10, 0.01, seconds);
  }
  return seconds;
}

// Ranks that are ended before they have met cannot agree on who reports.
bool is_for_others_to_report(RankStates states, const Verdict& verdict) {
  // A rank that has never heard another may have been frozen until mpirun woke it, after the others' report.
  const auto is_known = [](const std::optional<double>& heard) { return heard.has_value(); };
  // So may one that has just been woken, and finds itself alone.
  const auto was_awake = [](const RankState& state) { return state.answer && !state.answer->status.was_frozen; };
  if (verdict.cause == Cause::killed) {
    return std::ranges::count_if(last_heard(states), is_known) == 1 || std::ranges::none_of(states, was_awake);
  }
  const bool knows_only_of_its_end =
      verdict.cause == Cause::terminated || (verdict.cause == Cause::gone_before_joining && verdict.culprits.empty());
  return knows_only_of_its_end && !states[0].answer;
}

}  // namespace

Watch::Watch(int rank, int ranks, Timeouts timeouts, Surroundings& surroundings)
    : rank_(rank),
      ranks_(ranks),
      links_(link_count(ranks)),
      timeouts_(timeouts),
      heartbeat_seconds_(heartbeat_seconds_for(timeouts)),
      surroundings_(surroundings),
      next_heartbeat_(kSecondsToFirstHeartbeat),
      pinger_(heartbeat_seconds_) {}

double Watch::patience_seconds() const { return timeout_seconds() > 0 ? timeout_seconds() / 3 : kNever; }

double Watch::seconds_to_next_tick() const {
  if (inquiry_) return 0.002;
  return take_over_at_ || inquire_at_ ? 0.01 : std::min(0.1, heartbeat_seconds_ / 2);
}

Status Watch::status(double now) {
  Status own = surroundings_.status();
  for (int link = 0; link < links_; ++link) {
    const std::optional<double> heard_at = watched_[link].heard_at;
    // Silence starts when the next heartbeat is due.
    own.silence_seconds[link] =
        heard_at ? static_cast<float>(std::max(0.0, now - *heard_at - heartbeat_seconds_)) : kNeverHeard;
  }
  if (mended_at_) own.mended_seconds = static_cast<float>(now - *mended_at_);
  return own;
}

Testimony Watch::testimony(double now, double timeout_seconds) {
  Testimony own{status(now)};
  pinger_.describe(now, own.status);
  surroundings_.add_details(own, timeout_seconds > 0 ? timeout_seconds : kNever);
  return own;
}

void Watch::send(int rank, Subject subject, int number) {
  surroundings_.send(rank, {subject, rank_, number, static_cast<float>(timeout_seconds())});
}

void Watch::receive(Message message, double now) {
  switch (message.subject) {
    case Subject::heartbeat:
      return hear_heartbeat(message, now);
    case Subject::concern:
      send(message.sender, Subject::noted);
      return raise_concern(message.number != 0, now);
    case Subject::noted:
      urgent_ = false;
      return take_over_at_.reset();
    case Subject::inquiry:
      surroundings_.send(message.sender, {Subject::answer, rank_, message.number, 0, testimony(now, message.seconds)});
      if (message.sender > rank_) raise_concern(/*urgent=*/true, now);
      return;
    case Subject::answer:
      if (!inquiry_ || message.number != inquiries_ || !message.testimony) return;
      if (message.sender < rank_) return inquiry_.reset();  // The lower rank takes the inquiry over.
      return inquiry_->record(message.sender, std::move(*message.testimony));
    case Subject::release:
      // The reporter's own link to some ranks may be the one that is broken.
      for (int link = 0; link < links_ && !scripts_have_ended_; ++link) {
        send(watcher_of(rank_, link, ranks_), Subject::release, message.number);
      }
      return leave(message.number);
    case Subject::ping:
      return send(message.sender, Subject::pong);
    case Subject::pong:
      return note_gap(pinger_.hear(message.sender, now), now);
    case Subject::stop:
      return request_stop(now);
  }
}

void Watch::request_stop(double now) {
  if (stop_requested_at_) return;
  stop_requested_at_ = now;
  greet();
}

void Watch::tick(double now) {
  const Status own = status(now);
  starting_ = own.position.starting;
  in_script_ = own.position.in_script;
  if (own.fate == Fate::terminated) pace_ = timeouts_.after_sigterm_seconds;
  beat(now);
  ping(own, now);
  // A script that has finished may wait for hours.
  const bool is_urgent = own.fate == Fate::finished ? own.idle_seconds < 1 : own.fate != Fate::running;
  if (own.fate != Fate::running || is_concerned(own)) raise_concern(is_urgent, now);
  if (take_over_at_ && now >= *take_over_at_) {
    take_over_at_.reset();
    inquire_by(std::exchange(urgent_, false) ? now : rest_until_);
  }
  conduct_inquiry(now);
}

void Watch::hear_heartbeat(const Message& message, double now) {
  for (int link = 0; link < links_; ++link) {
    if (watched_by(rank_, link, ranks_) != message.sender) continue;
    note_gap(now - watched_[link].heard_at.value_or(now), now);
    watched_[link] = {now, std::max(watched_[link].farewell_level, message.number)};
  }
}

// TCP doubles its pauses while a link is down, so afterwards it may rest for as long again.
void Watch::note_gap(double seconds, double now) {
  if (seconds >= std::max(patience_seconds(), 3 * heartbeat_seconds_)) mended_at_ = now;
}

void Watch::ping(const Status& own, double now) {
  if (!own.position.waiting || own.idle_seconds < heartbeat_seconds_ || timeout_seconds() == 0) return pinger_.rest();
  pinger_.tick(now, rank_, surroundings_.first_ranks(), [&](int rank) { send(rank, Subject::ping); });
}

void Watch::begin_farewell() {
  farewell_level_ = 1;
  greet();
}

void Watch::beat(double now) {
  const auto knows_of_all = [&](const Link& link) { return link.farewell_level > links_; };
  while (farewell_level_ > 0 && !farewell_is_over()) {
    const Link& next = watched_[farewell_level_ - 1];
    if (next.heard_at && next.farewell_level < farewell_level_ && std::ranges::none_of(watched_, knows_of_all)) break;
    ++farewell_level_;
    greet();
  }
  if (now < next_heartbeat_) return;
  next_heartbeat_ = now + heartbeat_seconds_;
  for (int link = 0; stop_requested_at_ && link < links_; ++link) send(watcher_of(rank_, link, ranks_), Subject::stop);
  for (int copy = 0; copy < (farewell_is_over() ? kCopiesOfLastWords : 1); ++copy) {
    for (int link = 0; link < links_; ++link)
      send(watcher_of(rank_, link, ranks_), Subject::heartbeat, farewell_level_);
  }
}

// If all ranks wait then so does rank 0, and it alone need ask why. But scripts may work for as long as they like, and
// may wait in groups without rank 0.
bool Watch::is_concerned(const Status& own) const {
  const double patience = patience_seconds();
  const bool held_up =
      in_script_ ? own.position.waiting && own.idle_seconds >= kSecondsToBeHeldUp : own.idle_seconds >= patience;
  if (held_up && (in_script_ || !own.position.waiting || rank_ == 0)) return true;
  return std::ranges::any_of(std::span(own.silence_seconds).first(links_), [&](float seconds) {
    return seconds == kNeverHeard ? held_up : std::min(seconds, own.apart_seconds) >= patience;
  });
}

void Watch::raise_concern(bool urgent, double now) {
  if (now < next_concern_[urgent ? 1 : 0]) return;
  next_concern_[urgent ? 1 : 0] = now + kSecondsBetweenConcerns;
  for (int link = 0; link < links_ && (1 << link) <= rank_; ++link) {
    send(watched_by(rank_, link, ranks_), Subject::concern, urgent ? 1 : 0);
  }
  urgent_ = urgent_ || urgent;
  if (!take_over_at_) take_over_at_ = rank_ == 0 ? now : now + pace_ * kSecondsToNote;
}

void Watch::inquire_by(double time) { inquire_at_ = std::min(time, inquire_at_.value_or(time)); }

void Watch::conduct_inquiry(double now) {
  if (!inquiry_ && inquire_at_ && now >= *inquire_at_) {
    inquire_at_.reset();
    inquiry_ = std::make_unique<Inquiry>(rank_, ranks_, now);
    ++inquiries_;
  }
  if (!inquiry_) return;
  inquiry_->advance(now, [&](int rank) { send(rank, Subject::inquiry, inquiries_); });
  if (!inquiry_->is_over(now, pace_ * kSecondsToAnswer)) return;

  const std::unique_ptr<Inquiry> inquiry = std::move(inquiry_);
  inquiry->answers()[rank_] = testimony(now, timeout_seconds());
  std::vector<RankState> states;
  for (int rank = 0; rank < ranks_; ++rank) {
    states.push_back(surroundings_.look_up(rank));
    states.back().answer = std::move(inquiry->answers()[rank]);
  }
  if (in_script_) mark_missing(states);
  weigh(states, inquiry->start(), now);
}

void Watch::weigh(RankStates states, double asked_at, double now) {
  const std::optional<Verdict> verdict = (in_script_ ? judge_scripts : judge)(states, patience_seconds());
  const double timeout = timeout_seconds() > 0 ? timeout_seconds() : kNever;
  const double limit = verdict ? verdict->limit_seconds.value_or(timeout) : kNever;
  rest_until_ = now + std::min(patience_seconds() / 2, in_script_ ? 1.0 : 5.0);
  if (const auto culprits = warnings_.withdraw(verdict)) surroundings_.withdraw(*culprits);
  if (!verdict) {
    doomed_at_.reset();
  } else if (verdict->takes_time() && verdict->seconds < limit) {
    const bool speaks = states[0].answer || !may_be_cut_off(states);
    if (speaks && warnings_.is_due(*verdict, patience_seconds(), timeout)) surroundings_.warn(states, *verdict, limit);
    doomed_at_.reset();
    // An inquiry that was under way at the deadline would hold up the one that counts.
    const double deadline = asked_at + limit - verdict->seconds;
    if (deadline - rest_until_ < 1) rest_until_ = deadline;
    inquire_at_ = rest_until_;
  } else {
    if (!doomed_at_) doomed_at_ = now;
    if (now - *doomed_at_ >= seconds_of_grace(states, *verdict)) return conclude(states, *verdict);
    inquire_by(now + kSecondsBetweenUrgentInquiries);
  }
}

// A host that has gone deaf finds all others silent, and they may still hear its verdict. Of two hosts, rank 0's is
// believed.
bool Watch::may_be_cut_off(RankStates states) const {
  const std::string& host = states[rank_].host;
  const auto is_heard_elsewhere = [&](const RankState& state) { return state.answer && state.host != host; };
  if (std::ranges::any_of(states, is_heard_elsewhere)) return false;
  return surroundings_.first_ranks().size() > (states[0].host == host ? 2U : 1U);
}

double Watch::seconds_of_grace(RankStates states, const Verdict& verdict) const {
  if (verdict.cause == Cause::all_ended) return 0;
  // Where no datagram gets through, rank 0 may be about to report too. mpirun takes up to 3 s to end this rank then.
  const std::vector<std::optional<double>> heard = last_heard(states);
  const auto went_silent = [&](const RankState& state) { return !state.answer && heard[&state - states.data()]; };
  const bool could_be_blocked = states[0].attendance == Attendance::unknown || !starting_;
  if (!states[0].answer && could_be_blocked && std::ranges::none_of(states, went_silent)) return 5;

  if (verdict.takes_time() && !may_be_cut_off(states)) return 0;
  if (verdict.takes_time()) {
    // The launcher is most likely with rank 0, and a second fault can set the others' verdict back.
    const bool can_wait = states[0].host != states[rank_].host && surroundings_.first_ranks().size() > 2;
    return kSecondsForTheMajority + (can_wait ? timeout_seconds() : 0);
  }
  // A script's victims may be quicker to fail than it is to reach its own exception, and ledgers take a moment to read.
  const bool is_being_ended = verdict.kind == FailureKind::silent || verdict.cause == Cause::gone_before_joining;
  if (in_script_ && !is_being_ended) return verdict.cause == Cause::finished_early ? 0.5 : 1;
  if (is_settled(states, verdict)) return 0;
  if (verdict.cause == Cause::terminated) return pace_ * 0.2;
  // All ranks are sure to reach a joint error, and only then does each say whether it is to blame.
  return states[verdict.witness].answer->status.fate == Fate::failed_jointly ? 5 : 1;
}

void Watch::conclude(RankStates states, const Verdict& verdict) {
  if (verdict.cause == Cause::all_ended && scripts_have_ended_) return;
  // The report comes first, since the first exit has the launcher end all ranks.
  if (!is_for_others_to_report(states, verdict)) surroundings_.report(states, verdict);
  const int code = verdict.cause == Cause::all_ended ? 0 : exit_code_of(verdict.kind);
  for (int copy = 0; copy < kCopiesOfLastWords; ++copy) {
    for (int rank = 0; rank < ranks_; ++rank) {
      if (rank != rank_) send(rank, Subject::release, code);
    }
  }
  leave(code);
}

// Scripts that have ended go on to exit by themselves, and nobody is missed from then on.
void Watch::leave(int code) {
  if (code != 0) return surroundings_.exit(code);
  scripts_have_ended_ = true;
  timeouts_.running_seconds = timeouts_.starting_seconds = 0;
}

}  // namespace lockstep
