#include "watch/failure_detector.hpp"

#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

constexpr double kSecondsToNote = 0.15;
constexpr double kSecondsBetweenConcerns = 0.25;

// Until the ranks have met, each heartbeat needs an address from the launcher. Most jobs meet before this.
constexpr double kSecondsToFirstHeartbeat = 0.5;

}  // namespace

double heartbeat_seconds_for(double timeout_seconds) {
  return timeout_seconds > 0 ? std::clamp(timeout_seconds / 10, 0.01, 0.5) : 0.5;
}

FailureDetector::FailureDetector(int rank, int ranks, double heartbeat_seconds, Peers& peers)
    : rank_(rank),
      ranks_(ranks),
      links_(link_count(ranks)),
      heartbeat_seconds_(heartbeat_seconds),
      peers_(peers),
      next_heartbeat_(kSecondsToFirstHeartbeat),
      pinger_(heartbeat_seconds) {}

double FailureDetector::patience_seconds() const { return timeout_seconds_ > 0 ? timeout_seconds_ / 3 : kNever; }

double FailureDetector::seconds_to_next_tick() const {
  if (inquiry_) return 0.002;
  return take_over_at_ || inquire_at_ ? 0.01 : std::min(0.1, heartbeat_seconds_ / 2);
}

Status FailureDetector::status(double now) {
  Status own = peers_.status();
  for (int link = 0; link < links_; ++link) {
    const std::optional<double> heard_at = watched_[link].heard_at;
    // Silence starts when the next heartbeat is due.
    own.silence_seconds[link] =
        heard_at ? static_cast<float>(std::max(0.0, now - *heard_at - heartbeat_seconds_)) : kNeverHeard;
  }
  if (mended_at_) own.mended_seconds = static_cast<float>(now - *mended_at_);
  return own;
}

Reply FailureDetector::reply(double now, double timeout_seconds) {
  Reply own{status(now)};
  pinger_.describe(now, own.status);
  peers_.add_details(own, timeout_seconds > 0 ? timeout_seconds : kNever);
  return own;
}

void FailureDetector::send(int rank, Subject subject, int number) {
  peers_.send(rank, {subject, rank_, number, static_cast<float>(timeout_seconds_)});
}

void FailureDetector::send_to_watchers(Subject subject, int number) {
  for (int link = 0; link < links_; ++link) send(watcher_of(rank_, link, ranks_), subject, number);
}

void FailureDetector::send_to_all(Subject subject, int number) {
  for (int copy = 0; copy < kCopiesOfLastWords; ++copy) {
    for (int rank = 0; rank < ranks_; ++rank) {
      if (rank != rank_) send(rank, subject, number);
    }
  }
}

void FailureDetector::receive(Message message, double now) {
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
      peers_.send(message.sender, {Subject::answer, rank_, message.number, 0, reply(now, message.seconds)});
      if (message.sender > rank_) raise_concern(/*urgent=*/true, now);
      return;
    case Subject::answer:
      if (!inquiry_ || message.number != inquiries_ || !message.reply) return;
      if (message.sender < rank_) return inquiry_.reset();  // The lower rank takes the inquiry over.
      return inquiry_->record(message.sender, std::move(*message.reply));
    case Subject::ping:
      return send(message.sender, Subject::pong);
    case Subject::pong:
      return note_gap(pinger_.hear(message.sender, now), now);
    default:
      return;
  }
}

void FailureDetector::hear_heartbeat(const Message& message, double now) {
  for (int link = 0; link < links_; ++link) {
    if (watched_by(rank_, link, ranks_) != message.sender) continue;
    note_gap(now - watched_[link].heard_at.value_or(now), now);
    watched_[link] = {now, std::max(watched_[link].farewell_level, message.number)};
  }
}

// TCP doubles its pauses while a link is down, so afterwards it may rest for as long again.
void FailureDetector::note_gap(double seconds, double now) {
  if (seconds >= std::max(patience_seconds(), 3 * heartbeat_seconds_)) mended_at_ = now;
}

void FailureDetector::ping(const Status& own, double now) {
  if (!own.position.waiting || own.idle_seconds < heartbeat_seconds_ || timeout_seconds_ == 0) return pinger_.rest();
  pinger_.tick(now, rank_, peers_.first_ranks(), [&](int rank) { send(rank, Subject::ping); });
}

void FailureDetector::begin_farewell() {
  farewell_level_ = 1;
  greet();
}

void FailureDetector::advance_farewell() {
  const auto knows_of_all = [&](const Link& link) { return link.farewell_level > links_; };
  while (farewell_level_ > 0 && !farewell_is_over()) {
    const Link& next = watched_[farewell_level_ - 1];
    if (next.heard_at && next.farewell_level < farewell_level_ && std::ranges::none_of(watched_, knows_of_all)) break;
    ++farewell_level_;
    greet();
  }
}

bool FailureDetector::beat(const Status& own, double now) {
  advance_farewell();
  const bool is_due = now >= next_heartbeat_;
  if (is_due) {
    next_heartbeat_ = now + heartbeat_seconds_;
    for (int copy = 0; copy < (farewell_is_over() ? kCopiesOfLastWords : 1); ++copy)
      send_to_watchers(Subject::heartbeat, farewell_level_);
  }
  ping(own, now);
  return is_due;
}

bool FailureDetector::misses_a_rank(const Status& own, bool held_up) const {
  for (int link = 0; link < links_; ++link) {
    const float seconds = own.silence_seconds[link];
    const bool is_missed =
        seconds == kNeverHeard ? held_up : std::min(seconds, own.apart_seconds) >= patience_seconds();
    if (is_missed && !peers_.has_left(watched_by(rank_, link, ranks_))) return true;
  }
  return false;
}

void FailureDetector::raise_concern(bool urgent, double now) {
  if (now < next_concern_[urgent ? 1 : 0]) return;
  next_concern_[urgent ? 1 : 0] = now + kSecondsBetweenConcerns;
  for (int link = 0; link < links_ && (1 << link) <= rank_; ++link) {
    send(watched_by(rank_, link, ranks_), Subject::concern, urgent ? 1 : 0);
  }
  urgent_ = urgent_ || urgent;
  if (!take_over_at_) take_over_at_ = rank_ == 0 ? now : now + pace_ * kSecondsToNote;
}

void FailureDetector::inquire_by(double time) { inquire_at_ = std::min(time, inquire_at_.value_or(time)); }

// An inquiry that was under way at the deadline would hold up the one that counts.
void FailureDetector::inquire_again(double time, double deadline) {
  inquire_at_ = rest_until_ = deadline - time < 1 ? deadline : time;
}

std::optional<FailureDetector::InquiryResult> FailureDetector::conduct_inquiry(double now) {
  if (take_over_at_ && now >= *take_over_at_) {
    take_over_at_.reset();
    inquire_by(std::exchange(urgent_, false) ? now : rest_until_);
  }
  if (!inquiry_ && inquire_at_ && now >= *inquire_at_) {
    inquire_at_.reset();
    inquiry_ = std::make_unique<Inquiry>(rank_, ranks_, now);
    ++inquiries_;
  }
  if (!inquiry_) return {};
  inquiry_->advance(now, [&](int rank) {
    send(rank, Subject::inquiry, inquiries_);
    if (peers_.has_left(rank)) inquiry_->excuse(rank);
  });
  if (!inquiry_->is_over(now, pace_ * kSecondsToAnswer)) return {};
  return close(*std::exchange(inquiry_, nullptr), now);
}

FailureDetector::InquiryResult FailureDetector::close(Inquiry& inquiry, double now) {
  inquiry.answers()[rank_] = reply(now, timeout_seconds_);
  InquiryResult result{{}, inquiry.start()};
  for (int rank = 0; rank < ranks_; ++rank) {
    result.states.push_back(peers_.look_up(rank));
    result.states.back().answer = std::move(inquiry.answers()[rank]);
  }
  return result;
}

// A host that has gone deaf finds all others silent, and they may still hear its verdict. Of two hosts, rank 0's is
// believed.
bool FailureDetector::may_be_cut_off(RankStates states) const {
  const std::string& host = states[rank_].host;
  const auto is_heard_elsewhere = [&](const RankState& state) { return state.answer && state.host != host; };
  if (std::ranges::any_of(states, is_heard_elsewhere)) return false;
  return peers_.first_ranks().size() > (states[0].host == host ? 2U : 1U);
}

}  // namespace lockstep
