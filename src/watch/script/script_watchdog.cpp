#include "watch/script/script_watchdog.hpp"

#include <fmt/ranges.h>

#include <cmath>

#include "core/error.hpp"
#include "core/text.hpp"
#include "watch/script/script_report.hpp"
#include "watch/script/wait_graph.hpp"
#include "watch/straggler.hpp"

namespace lockstep {
namespace {

// Victims may fail before their culprit has said why, or may catch their error and start to save.
constexpr double kSecondsForAFailureToSpread = 1;
constexpr double kSecondsForDetails = 0.7;  // That a sampler needs to gather them, once it has been asked.
constexpr double kSecondsForALateRank = 2;  // To finish the call that it has just entered.
constexpr double kSecondsBetweenInquiries = 1;
constexpr double kSecondsForTheReporter = 2;  // Before a rank ends itself on its own evidence.

}  // namespace

ScriptWatchdog::ScriptWatchdog(const Options& options, std::unique_ptr<Mesh> mesh)
    : options_(options),
      peers_(options.rank, options.ranks, std::move(mesh), options.policy.timeouts.timeout),
      detector_(options.rank, options.ranks, heartbeat_seconds_for(options.policy.timeouts.timeout), peers_) {
  detector_.set_timeout(options.policy.timeouts.timeout);
  greet();
}

void ScriptWatchdog::add_sources(std::vector<pollfd>& sources) {
  peers_.mesh().add_sources(sources);
  sources.push_back({status_listener_.descriptor(), static_cast<short>(status_client_ ? 0 : POLLIN)});
}

int ScriptWatchdog::serve(ScriptRank own) {
  constexpr int kMaxMessages = 256;
  now_ = peers_.look(std::move(own));
  for (int count = 0; count < kMaxMessages; ++count) {
    std::optional<Message> message = peers_.mesh().receive();
    if (!message) break;
    receive(std::move(*message));
  }
  const Status status = detector_.status(now_);
  if (detector_.beat(status, now_) && options_.knows_only_rank_0) peers_.send_notice(0);
  if (!options_.outlives_script) give_notice();
  const ScriptRank& self = peers_.own();
  const bool has_news = !self.script.uncaught.summary.empty() || (options_.outlives_script && self.is(Presence::gone));
  if (has_news || is_concerned(status)) detector_.raise_concern(has_news && status.idle_seconds < 1, now_);
  if (const auto inquiry = detector_.conduct_inquiry(now_)) weigh(*inquiry);
  check_own_limits(status);
  serve_status();
  return static_cast<int>(std::ceil(1000 * (survey_ ? 0.005 : detector_.seconds_to_next_tick())));
}

void ScriptWatchdog::receive(Message message) {
  peers_.hear(message);
  if (message.subject == Subject::inquiry || message.subject == Subject::survey)
    wants_details_until_ = now_ + 2 * kSecondsBetweenInquiries;
  switch (message.subject) {
    case Subject::release:
      if (!options_.has_tokens || !options_.policy.may_end() || std::exchange(asks_for_end_, true)) return;
      is_ending_ = true;
      // The reporter's own link to some ranks may be the one that is broken.
      return detector_.send_to_watchers(Subject::release);
    case Subject::reported:
      failure_is_reported_ = true;
      return;
    case Subject::over:
      if (options_.outlives_script && !std::exchange(is_over_, true)) detector_.send_to_watchers(Subject::over);
      return;
    case Subject::survey:
      return peers_.send(message.sender,
                         {Subject::survey_answer, options_.rank, message.number, 0, detector_.reply(now_, 0)});
    case Subject::survey_answer:
      if (survey_ && message.number == surveys_ && message.reply)
        survey_->record(message.sender, std::move(*message.reply));
      return;
    default:
      return detector_.receive(std::move(message), now_);
  }
}

bool ScriptWatchdog::is_concerned(const Status& status) {
  double patience = detector_.patience_seconds();
  for (const double limit : {options_.policy.timeouts.startup, options_.policy.timeouts.stall}) {
    if (limit > 0) patience = std::min(patience, limit / 3);
  }
  return status.idle_seconds >= patience || peers_.own().is(Presence::silent) ||
         (seconds_held_up(peers_.own()) > 0 && peers_.knows_of_an_end()) ||
         detector_.misses_a_rank(status, /*held_up=*/false) || reminders_.stands();
}

// Any rank may be the one that reports later. The last of all to exit says how the job went.
void ScriptWatchdog::give_notice() {
  const ScriptRank& own = peers_.own();
  const std::pair stage(own.script.is_finalizing, own.process.presence);
  if (std::exchange(noticed_, stage) == stage) return;
  for (int rank = 0; rank < options_.ranks; ++rank) {
    if (rank != options_.rank) peers_.send_notice(rank);
  }
  if (own.process.has_reported) detector_.send_to_all(Subject::reported);
  const std::vector<ScriptRank> ranks = peers_.ranks_by_notices();
  // A rank that Gloo aborts has no time to ask the others, so the first of those adds its own stack as it fails.
  const auto survivor = std::ranges::find_if_not(ranks, &ScriptRank::has_aborted_on_size);
  if (own.has_echoed() && own.is(Presence::present) && survivor - ranks.begin() == options_.rank &&
      std::ranges::any_of(ranks, &ScriptRank::has_aborted_on_size))
    reports_.push_back(write_stacks_at_abort(ranks, options_.rank));
  if (!own.is(Presence::gone) || is_ending_ || !peers_.is_last_to_end()) return;
  const auto has_failed = [](const ScriptRank& rank) {
    return rank.process.exit_code > 0 || rank.process.signal != 0 || !rank.script.uncaught.summary.empty();
  };
  if (std::ranges::none_of(ranks, has_failed)) conclude(ranks);
}

// No other rank may be able to say so. And without tokens no message is believed, but only the lack of them.
void ScriptWatchdog::check_own_limits(const Status& status) {
  const ScriptRank& own = peers_.own();
  const ScriptPolicy& policy = options_.policy;
  const auto has_lasted = [](double seconds, double limit) {
    return limit > 0 && seconds >= limit + kSecondsForTheReporter;
  };
  if (!own.is(Presence::present) || (options_.has_tokens && !own.script.wait.leaves_report)) return;
  const double limit = own.script.wait.is_joining ? policy.timeouts.startup : policy.timeouts.stall;
  bool ends = !own.script.wait.call.empty() && has_lasted(status.idle_seconds, limit);
  // MPI and JAX keep a rank that has raised in their exit handlers, until the others end too.
  ends = ends || (policy.ends_hangs && own.has_raised() && has_lasted(status.idle_seconds, policy.timeouts.timeout));
  for (int link = 0; policy.ends_hangs && own.script.has_joined && link < link_count(options_.ranks); ++link) {
    ends = ends || (has_lasted(std::min(status.silence_seconds[link], status.idle_seconds), policy.timeouts.timeout) &&
                    !peers_.has_finished(watched_by(options_.rank, link, options_.ranks)));
  }
  if (ends) asks_for_end_ = is_ending_ = true;
}

void ScriptWatchdog::weigh(const FailureDetector::InquiryResult& inquiry) {
  wants_details_until_ = now_ + 2 * kSecondsBetweenInquiries;
  const double rested_at =
      now_ + std::min(detector_.patience_seconds() / 2, kSecondsBetweenInquiries) + options_.ranks / 1000.0;
  detector_.rest_until(rested_at);
  const std::vector<ScriptRank> ranks = peers_.ranks_in(inquiry.states);
  bool all_have_gone = options_.outlives_script;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank)
    all_have_gone = all_have_gone && (ranks[rank].is(Presence::gone) || (is_ending_ && !inquiry.states[rank].answer));

  if (!is_ending_) {
    const auto verdict = judge_scripts(ranks, options_.policy.timeouts, find_broken_link(inquiry.states));
    if (const auto culprits = reminders_.withdraw(verdict))
      reports_.push_back(
          fmt::format("{}the job continues", culprits->empty() ? "" : format_ranks(*culprits) + " caught up, and "));
    if (verdict && verdict->kind == FailureKind::silent) suspects_ = verdict->culprits;
    if (!verdict || !verdict->is_due()) due_.reset();
    if (verdict) detector_.inquire_again(rested_at, inquiry.asked_at + verdict->seconds_left());
    if (verdict && verdict->is_due() && (all_have_gone || !must_wait(inquiry.states, *verdict)))
      report(ranks, *verdict);
    if (all_have_gone && !(verdict && verdict->is_certain())) conclude(ranks);
  }
  if (!all_have_gone) return;
  is_over_ = true;
  detector_.send_to_all(Subject::over);
}

bool ScriptWatchdog::must_wait(RankStates states, const ScriptVerdict& verdict) {
  double seconds = 0;
  if (verdict.due_after == 0 && (options_.outlives_script || !peers_.own().script.has_ended)) {
    seconds = kSecondsForAFailureToSpread;
  } else if (verdict.cause == ScriptCause::unfinished) {
    seconds = kSecondsForALateRank;
  } else if (verdict.due_after > 0 && detector_.may_be_cut_off(states) && peers_.own().script.has_joined &&
             verdict.kind == FailureKind::silent) {
    // The launcher is most likely with rank 0.
    const bool can_wait = !states[0].answer && peers_.first_ranks().size() > 2;
    seconds = kSecondsForTheMajority + (can_wait ? options_.policy.timeouts.timeout : 0);
  }
  if (!due_ || due_->cause != verdict.cause) due_ = {verdict.cause, now_};
  if (now_ - due_->since >= seconds) return false;
  detector_.inquire_by(now_ + 0.2);
  return true;
}

void ScriptWatchdog::report(ScriptRanks ranks, const ScriptVerdict& verdict) {
  if (peers_.own().script.wait.leaves_report) return;
  const bool is_failure = verdict.due_after == 0;
  const bool ends = verdict.is_over_limit() || (verdict.is_certain() && options_.policy.ends_hangs);
  const bool is_news = reminders_.is_due(verdict) && !(is_failure && failure_is_reported_);
  if (is_news) reports_.push_back(write_script_report(ranks, verdict));
  if (verdict.is_certain() && (is_news || options_.outlives_script)) result_ = result_of(ranks, verdict);
  if (is_news && verdict.is_certain()) detector_.send_to_all(Subject::reported);
  if (!ends || !options_.has_tokens) return;
  if (std::ranges::any_of(ranks, [](const ScriptRank& rank) { return rank.is(Presence::present); }))
    reports_.push_back(
        fmt::format("ending the job; its ranks have up to {} to save", format_seconds(options_.policy.grace_seconds)));
  asks_for_end_ = is_ending_ = true;
  detector_.send_to_all(Subject::release);
}

void ScriptWatchdog::conclude(ScriptRanks ranks) {
  result_ = result_at_the_end(ranks);
  if (result_->failure) reports_.push_back("error: " + result_->failure->message);
  if (result_->straggler) reports_.push_back(describe_straggler(*result_->straggler, ranks[0].script.run_seconds));
}

// The first survey only has the ranks gather their details. The answer starts with the ids of the job's watchdogs on
// this host, so that the user's command need not ask those too.
void ScriptWatchdog::serve_status() {
  if (!status_client_ && (status_client_ = status_listener_.accept())) {
    ++surveys_;
    survey_.emplace(options_.rank, options_.ranks, now_);
    wants_details_until_ = now_ + 2 * kSecondsBetweenInquiries;
  }
  if (!survey_) return;
  const bool is_first = surveys_ % 2 == 1;
  survey_->advance(now_, [&](int rank) { detector_.send(rank, Subject::survey, surveys_); });
  if (is_first ? now_ - survey_->start() < kSecondsForDetails : !survey_->is_over(now_, kSecondsToAnswer)) return;
  if (is_first) {
    ++surveys_;
    survey_.emplace(options_.rank, options_.ranks, now_);
    return;
  }
  const std::vector<ScriptRank> ranks = peers_.ranks_in(detector_.close(*survey_, now_).states);
  std::vector<int> neighbours;
  for (const ScriptRank& rank : ranks) {
    if (rank.process.host == peers_.own().process.host)
      neighbours.push_back(rank.process.watchdog_pid != 0 ? rank.process.watchdog_pid : rank.process.pid);
  }
  send_locally(std::exchange(status_client_, {}),
               fmt::format("{}\n{}", fmt::join(neighbours, " "), write_script_status(ranks)));
  survey_.reset();
}

}  // namespace lockstep
