#include "watch/script/script_peers.hpp"

#include <algorithm>

namespace lockstep {
namespace {

constexpr double kSecondsForANoticeToLast = 2;  // Unless it tells of an end.

std::optional<ScriptRank> script_in(const std::optional<Reply>& answer) {
  try {
    return answer ? std::optional(parse_script_rank(answer->script)) : std::nullopt;
  } catch (const std::exception&) {
    return {};  // Another version's, or a stranger's.
  }
}

bool tells_of_an_end(const std::optional<ScriptRank>& notice) {
  return notice && (notice->script.is_finalizing || notice->is(Presence::gone));
}

}  // namespace

ScriptPeers::ScriptPeers(int rank, int ranks, std::unique_ptr<Mesh> mesh, double timeout_seconds)
    : rank_(rank), mesh_(std::move(mesh)), observer_(*this, timeout_seconds), known_(ranks) {
  mesh_->track_refusals();
  introduce(rank, mesh_->own_contact());
}

Position ScriptPeers::position() const {
  return {.waiting = own_.is(Presence::present) && !own_.script.wait.call.empty(), .waits_ended = own_.script.meetings};
}

double ScriptPeers::look(ScriptRank own) {
  own_ = std::move(own);
  now_ = observer_.look();
  if (tells_of_an_end(own_) && !ended_after_) ended_after_ = notices_of_an_end_;
  own_.process.host = mesh_->own_contact().place.host;
  own_.process.watchdog_pid = mesh_->own_contact().pid;
  own_.process.still_seconds = observer_.status().idle_seconds;
  own_.process.ended_after = ended_after_.value_or(0);
  return now_;
}

void ScriptPeers::introduce(int rank, const Contact& contact) {
  if (rank < 0 || rank >= std::ssize(known_)) return;  // From before a restart on fewer ranks.
  mesh_->introduce(rank, contact);
  contacts_[rank] = contact;
  known_[rank].host = contact.place.host;
  if (contacts_.size() < known_.size()) return;
  std::vector<Contact> all;
  for (const auto& entry : contacts_) all.push_back(entry.second);
  first_ranks_ = first_ranks_of_hosts(all);
}

void ScriptPeers::name(int rank, std::string host, std::string task) {
  known_.at(rank).host = std::move(host);
  known_.at(rank).task = std::move(task);
}

// A heartbeat long after a rank's last words comes from its successor.
void ScriptPeers::hear(const Message& message) {
  Known& known = known_[message.sender];
  notices_of_an_end_ -= tells_of_an_end(known.notice) ? 1 : 0;
  if (message.subject == Subject::notice) {
    known.notice = script_in(message.reply);
  } else if (now_ - known.heard_at.value_or(now_) > kSecondsForANoticeToLast) {
    known.notice.reset();
  }
  notices_of_an_end_ += tells_of_an_end(known.notice) ? 1 : 0;
  known.heard_at = now_;
}

void ScriptPeers::send_notice(int rank) {
  mesh_->send(rank, {Subject::notice, rank_, 0, 0, Reply{status(), "", "", to_text(own_)}});
}

bool ScriptPeers::has_left(int rank) {
  const Known& known = known_[rank];
  return (known.notice && known.notice->is(Presence::gone)) || mesh_->is_refused_by(rank);
}

bool ScriptPeers::has_finished(int rank) const {
  const std::optional<ScriptRank>& notice = known_[rank].notice;
  return notice && tells_of_an_end(notice) && notice->process.exit_code <= 0 && notice->script.uncaught.summary.empty();
}

bool ScriptPeers::knows_of_an_end() {
  const auto ranks = static_cast<int>(known_.size());
  for (int link = 0; link < link_count(ranks); ++link) {
    if (const int rank = watcher_of(rank_, link, ranks); known_[rank].heard_at && has_left(rank)) return true;
  }
  return notices_of_an_end_ > 0;
}

RankState ScriptPeers::look_up(int rank) {
  return {Attendance::unknown, known_[rank].host, contacts_.contains(rank) ? contacts_[rank].pid : 0};
}

// One that has never been heard may just lack the package.
ScriptRank ScriptPeers::without_answer(int rank, std::optional<double> silent_seconds) {
  const Known& known = known_[rank];
  const double age = now_ - known.heard_at.value_or(now_);
  if (known.notice && !tells_of_an_end(known.notice) && age < kSecondsForANoticeToLast) return *known.notice;
  if (tells_of_an_end(known.notice)) {
    ScriptRank last = *known.notice;
    last.process.presence = Presence::gone;
    last.process.still_seconds = age;
    return last;
  }
  if (known.heard_at) silent_seconds = std::min(silent_seconds.value_or(age), age);
  ScriptRank missing{.process{.host = known.host, .pid = look_up(rank).pid}};
  if (!silent_seconds) return missing;
  const bool is_gone = mesh_->is_refused_by(rank);
  missing.process.presence = is_gone ? Presence::gone : Presence::silent;
  (is_gone ? missing.process.still_seconds : missing.process.silent_seconds) = *silent_seconds;
  return missing;
}

std::vector<ScriptRank> ScriptPeers::ranks_in(RankStates states) {
  const std::vector<std::optional<double>> heard = last_heard(states);
  double since_all_met = kNever;  // Which shows that all lived, whatever a firewall does to the heartbeats.
  for (const RankState& state : states) {
    if (state.answer) since_all_met = std::min<double>(since_all_met, state.answer->status.apart_seconds);
  }
  std::vector<ScriptRank> ranks;
  for (int rank = 0; rank < std::ssize(states); ++rank) {
    std::optional<ScriptRank> answer = script_in(states[rank].answer);
    ScriptRank& one = ranks.emplace_back(answer ? std::move(*answer) : without_answer(rank, heard[rank]));
    one.process.silent_seconds = std::min(one.process.silent_seconds, since_all_met);
    one.task = known_[rank].task;
  }
  return ranks;
}

std::vector<ScriptRank> ScriptPeers::ranks_by_notices() const {
  std::vector<ScriptRank> ranks;
  for (const Known& known : known_) ranks.push_back(known.notice.value_or(ScriptRank()));
  ranks[rank_] = own_;
  return ranks;
}

bool ScriptPeers::is_last_to_end() const {
  for (int rank = 0; rank < std::ssize(known_); ++rank) {
    const std::optional<ScriptRank>& last = known_[rank].notice;
    if (rank != rank_ && (!last || !tells_of_an_end(last) ||
                          std::pair(last->process.ended_after, rank) > std::pair(own_.process.ended_after, rank_)))
      return false;
  }
  return true;
}

}  // namespace lockstep
