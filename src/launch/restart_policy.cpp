#include "launch/restart_policy.hpp"

#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

/// The hosts of `some` that `others` lacks.
std::vector<std::string> hosts_beyond(const Allocation& some, const Allocation& others) {
  const HostNames known = names_in(others);
  std::vector<std::string> names;
  for (const HostSlots& host : some.hosts) {
    if (!known.contains(host.name)) names.push_back(host.name);
  }
  return names;
}

}  // namespace

RestartPolicy::RestartPolicy(Roster roster, RestartLimits limits)
    : roster_(std::move(roster)), limits_(limits), proven_(roster_.allocate(0, 0)) {
  // Rank 0 reads --init, and its disk has the result.
  if (!proven_.hosts.empty()) roster_.mark_needed(proven_.hosts.front().name);
}

Allocation RestartPolicy::best_allocation(double now) const {
  Allocation best =
      roster_.allocate(retry_at_ ? kMaxRanks : std::max(limits_.min_ranks, min_ranks_without_cooldown_), now);
  if (may_have_private_disks_) keep_hosts_for_checkpoint(best);
  return best;
}

// A checkpoint on private disks outlives the loss of one host, and only where another of its hosts stays. So unlisted
// hosts leave one at a time, and the last only after a new host has got a checkpoint.
void RestartPolicy::keep_hosts_for_checkpoint(Allocation& next) const {
  if (std::ranges::all_of(roster_.entries(), &Roster::Entry::is_listed)) return;
  const std::vector<std::string> leaving = hosts_beyond(proven_, next);
  const auto can_stay = [&](const std::string& name) {
    const Roster::Entry* const host = roster_.find(name);
    return host != nullptr && !host->is_listed && host->answers;
  };
  bool lets_one_go = proven_.hosts.size() > 1 && std::ranges::all_of(leaving, can_stay);
  for (const std::string& name : leaving) {
    if (!can_stay(name) || std::exchange(lets_one_go, false)) continue;
    next.hosts.push_back(*std::ranges::find(proven_.hosts, name, &HostSlots::name));
    next.ranks += next.hosts.back().slots.value_or(1);
  }
}

RestartPolicy::Action RestartPolicy::next(double now) {
  if (verdict_) return *verdict_;
  Allocation best = best_allocation(now);
  const bool is_worth_a_try = !retry_at_ || now >= *retry_at_ || !hosts_beyond(best, allocation_).empty();
  if (best.ranks < limits_.min_ranks || !is_worth_a_try) {
    waiting_since_ = waiting_since_.value_or(now);
    return wait_seconds_left(now) > 0 ? Action::wait : Action::give_up_waiting;
  }
  if (!retry_at_) waiting_since_.reset();
  roster_.start(best, now);
  allocation_ = std::move(best);
  is_training_ = false;
  return Action::launch;
}

void RestartPolicy::record_training(const TrainingStart& start) {
  if (start.has_shards) roster_.limit_ranks(limits_.min_ranks = allocation_.ranks);
  may_have_private_disks_ = start.has_private_disks || allocation_.hosts.size() == 1;
  has_shards_ = start.has_shards;
  roster_.forget_unlisted(allocation_);
  min_ranks_without_cooldown_ = std::min(min_ranks_without_cooldown_, allocation_.ranks);
  proven_ = allocation_;
  has_trained_ = is_training_ = true;
  waiting_since_.reset();
  retry_at_.reset();
}

void RestartPolicy::record_checkpoint() {
  restarts_in_a_row_ = 0;
  excused_.clear();
}

// Probes cannot find these hosts out, since they answer.
std::vector<std::string> RestartPolicy::hosts_to_exclude(const Fault& fault) const {
  if (!fault.unreachable.empty()) return {};
  const auto spare_ones = [&](std::vector<std::string> names) {
    std::erase_if(names, [&](const std::string& name) {
      const Roster::Entry* const host = roster_.find(name);
      return host == nullptr || host->is_needed;
    });
    return names;
  };
  const std::vector<std::string> culprits = spare_ones(fault.culprits);
  if (fault.kind == Fault::Kind::link) return culprits.empty() ? culprits : std::vector{culprits.back()};
  if (is_training_ || !has_trained_) return {};

  const std::vector<std::string> joiners = spare_ones(hosts_beyond(allocation_, proven_));
  std::vector<std::string> named = joiners;
  std::erase_if(named, [&](const std::string& name) { return std::ranges::count(culprits, name) == 0; });
  const bool has_all_proven = hosts_beyond(proven_, allocation_).empty();
  if (fault.kind == Fault::Kind::crash) return fault.culprits.empty() ? joiners : named;
  if (!joiners.empty() && has_all_proven) return named.empty() ? joiners : named;
  const bool singles_out = fault.kind == Fault::Kind::refusal && culprits.size() == fault.culprits.size();
  return singles_out ? culprits : std::vector<std::string>();
}

// The wait between tries doubles.
void RestartPolicy::record_shortage(double now) {
  constexpr double kMinRetrySeconds = 2;
  if (allocation_.ranks < proven_.ranks) min_ranks_without_cooldown_ = allocation_.ranks + 1;
  waiting_since_ = waiting_since_.value_or(now);
  retry_at_ = now + std::max(now - *waiting_since_, kMinRetrySeconds);
}

void RestartPolicy::record_fault(const Fault& fault, double now) {
  const std::vector<std::string> excluded = hosts_to_exclude(fault);
  HostNames left_out = fault.unreachable;
  left_out.insert(excluded.begin(), excluded.end());
  for (const std::string& name : fault.unreachable) roster_.record_probe(name, false, now);
  for (const std::string& name : excluded) roster_.exclude(name, now);
  for (const std::string& name : fault.culprits) {
    if (fault.kind == Fault::Kind::crash && !left_out.contains(name)) roster_.blame(name, now);
  }

  if (fault.is_refusal() && left_out.empty()) {
    const bool lacks_hosts = !hosts_beyond(proven_, allocation_).empty();
    if (lacks_hosts || (fault.kind == Fault::Kind::memory && has_trained_)) return record_shortage(now);
    verdict_ = Action::accept_refusal;
    return;
  }
  // The loss of a host explains a fault, which so need not repeat. But that excuse serves once for each host.
  const std::size_t excused_before = excused_.size();
  for (const std::string& name : left_out) {
    if (allocation_.has(name)) excused_.insert(name);
  }
  if (excused_.size() == excused_before || limits_.counts_all) ++restarts_in_a_row_;
  if (restarts_in_a_row_ > limits_.max_restarts) verdict_ = Action::give_up_restarting;
}

std::vector<std::string> RestartPolicy::unlisted_hosts() const {
  std::vector<std::string> names;
  for (const Roster::Entry& host : roster_.entries()) {
    if (!host.is_listed && allocation_.has(host.name)) names.push_back(host.name);
  }
  return names;
}

bool RestartPolicy::wants_pause(double now) const {
  if (!is_training_ || roster_.awaits_answers() || (has_shards_ && may_have_private_disks_)) return false;
  const Allocation best = best_allocation(now);
  const auto leaves = [&](const std::string& name) { return !best.has(name); };
  return best.ranks > allocation_.ranks || std::ranges::any_of(unlisted_hosts(), leaves);
}

}  // namespace lockstep
