#include "watch/watch.hpp"

#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

constexpr double kSecondsBetweenUrgentInquiries = 0.02;

// After rank 0's exit, mpirun takes up to 3 s to end the others. The rest is for inquiries that are out of step.
constexpr double kSecondsForTheLauncher = 5;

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

Watch::Watch(int rank, int ranks, Timeouts timeouts, WatchEnvironment& environment)
    : rank_(rank),
      timeouts_(timeouts),
      environment_(environment),
      detector_(
          rank, ranks,
          std::min(heartbeat_seconds_for(timeouts.running_seconds), heartbeat_seconds_for(timeouts.starting_seconds)),
          environment) {
  detector_.set_timeout(timeout_seconds());
}

void Watch::receive(Message message, double now) {
  if (message.subject == Subject::stop) return request_stop(now);
  if (message.subject != Subject::release) return detector_.receive(std::move(message), now);
  // The reporter's own link to some ranks may be the one that is broken.
  detector_.send_to_watchers(Subject::release, message.number);
  environment_.exit(message.number);
}

void Watch::request_stop(double now) {
  if (stop_requested_at_) return;
  stop_requested_at_ = now;
  greet();
}

void Watch::tick(double now) {
  const Status own = detector_.status(now);
  starting_ = own.position.starting;
  detector_.set_timeout(timeout_seconds());
  if (own.fate == Fate::terminated) detector_.set_pace(timeouts_.after_sigterm_seconds);
  if (detector_.beat(own, now) && stop_requested_at_) detector_.send_to_watchers(Subject::stop);
  if (own.fate != Fate::running || is_concerned(own)) detector_.raise_concern(own.fate != Fate::running, now);
  if (const auto inquiry = detector_.conduct_inquiry(now)) weigh(inquiry->states, inquiry->asked_at, now);
}

// If all ranks wait then so does rank 0, and it alone need ask why.
bool Watch::is_concerned(const Status& own) const {
  const bool held_up = own.idle_seconds >= detector_.patience_seconds();
  return (held_up && (!own.position.waiting || rank_ == 0)) || detector_.misses_a_rank(own, held_up);
}

void Watch::weigh(RankStates states, double asked_at, double now) {
  const double patience = detector_.patience_seconds();
  const std::optional<Verdict> verdict = judge(states, patience);
  const double timeout = timeout_seconds() > 0 ? timeout_seconds() : kNever;
  const double rested_at = now + std::min(patience / 2, 5.0);
  detector_.rest_until(rested_at);
  if (!verdict) {
    has_warned_ = false;
    doomed_at_.reset();
  } else if (verdict->takes_time() && verdict->seconds < timeout) {
    const bool speaks = states[0].answer || !detector_.may_be_cut_off(states);
    if (speaks && verdict->seconds >= patience && !std::exchange(has_warned_, true))
      environment_.warn(states, *verdict, timeout);
    doomed_at_.reset();
    detector_.inquire_again(rested_at, asked_at + timeout - verdict->seconds);
  } else {
    if (!doomed_at_) doomed_at_ = now;
    if (now - *doomed_at_ >= seconds_of_grace(states, *verdict)) return conclude(states, *verdict);
    detector_.inquire_by(now + kSecondsBetweenUrgentInquiries);
  }
}

double Watch::seconds_of_grace(RankStates states, const Verdict& verdict) const {
  // Where no datagram gets through, rank 0 may be about to report too, once it has held its own verdict back.
  const std::vector<std::optional<double>> heard = last_heard(states);
  const auto went_silent = [&](const RankState& state) { return !state.answer && heard[&state - states.data()]; };
  const bool could_be_blocked = states[0].attendance == Attendance::unknown || !starting_;
  if (!states[0].answer && could_be_blocked && std::ranges::none_of(states, went_silent)) {
    return kSecondsForTheMajority + kSecondsForTheLauncher;
  }

  if (verdict.takes_time() && !detector_.may_be_cut_off(states)) return 0;
  if (verdict.takes_time()) {
    // The launcher is most likely with rank 0, and a second fault can set the others' verdict back.
    const bool can_wait = states[0].host != states[rank_].host && environment_.first_ranks().size() > 2;
    return kSecondsForTheMajority + (can_wait ? timeout_seconds() : 0);
  }
  if (is_conclusive(states, verdict)) return 0;
  if (verdict.cause == Cause::terminated) return detector_.pace() * 0.2;
  // All ranks are sure to reach a joint error, and only then does each say whether it is to blame.
  return states[verdict.witness].answer->status.fate == Fate::failed_jointly ? 5 : 1;
}

void Watch::conclude(RankStates states, const Verdict& verdict) {
  // The report comes first, since the first exit has the launcher end all ranks.
  if (!is_for_others_to_report(states, verdict)) environment_.report(states, verdict);
  detector_.send_to_all(Subject::release, exit_code_of(verdict.kind));
  environment_.exit(exit_code_of(verdict.kind));
}

}  // namespace lockstep
